#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/address/gid.h"

namespace rdmad::device {

inline constexpr size_t kGrhBytes = 40;

struct GrhAddresses {
  Gid source;
  Gid destination;
};

// Reads the header of a UD receive: a GRH or IPv6 header, or 20 bytes of junk and an IPv4 header.
GrhAddresses ParseGrh(const uint8_t* grh) noexcept;

}  // namespace rdmad::device
