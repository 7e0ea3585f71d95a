#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace rdmad::libfabric {

// Of the provider, its one fabric and its one domain.
inline constexpr char kName[] = "rdmad";

extern fi_provider provider;

}  // namespace rdmad::libfabric
