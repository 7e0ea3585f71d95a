#pragma once

#include <cstdint>
#include <string>

namespace rdmad::doctor {

// The kernel module that gives a network function of this PCI vendor and model its RDMA device;
// empty if it is not known to do RDMA.
std::string RdmaModule(uint16_t vendor, uint16_t model);

}  // namespace rdmad::doctor
