#include "dataplane/device/grh.h"

namespace rdmad::device {

bool HasGoodIpv4Header(const uint8_t* grh) noexcept {
  uint32_t sum = 0;
  for (size_t i = kGrhIpv4Offset; i < kGrhBytes; i += 2) sum += (grh[i] << 8) | grh[i + 1];
  return sum % 0xffff == 0;
}

}  // namespace rdmad::device
