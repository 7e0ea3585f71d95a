#pragma once

#include <cstdint>
#include <string>

#include "dataplane/device/device.h"

namespace rdmad::device {

// A failed completion's verbs status and the device's own code, in words where we know them.
std::string DescribeFailure(const Info& device, uint8_t status, uint32_t vendor_error);

}  // namespace rdmad::device
