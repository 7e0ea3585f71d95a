#pragma once

#include <rdma/fabric.h>

namespace rdmad::libfabric {

// fi_getinfo.
int GetInfo(uint32_t version, const char* node, const char* service, uint64_t flags,
            const fi_info* hints, fi_info** info);

// 0, or -FI_ENODATA if it asks for something that the provider does not do. The log says what.
int CheckHints(const fi_info& hints);

}  // namespace rdmad::libfabric
