#include "sdk/core/in_place_receive.h"

namespace rdmad::core {
namespace {

// A message waits once or twice this long for the application's next call.
constexpr std::chrono::milliseconds kPatience{2};

}  // namespace

void InPlaceReceive::Expect(size_t bytes) {
  expected_bytes_ = bytes;
  called_ = true;
}

bool InPlaceReceive::KeepsNext() {
  if (receives_.NextToPlace(expected_bytes_) == 0) return false;
  // The application cannot call again before those have arrived.
  if (receives_.arriving_bytes() != 0 || std::exchange(timer_scheduled_, true)) return true;
  daemon_.schedule(kPatience, [this] {
    timer_scheduled_ = false;
    if (!std::exchange(called_, false) && receives_.arriving_bytes() == 0) StopExpecting();
  });
  return true;
}

bool InPlaceReceive::Claim(std::span<std::byte> place) {
  const uint32_t size = receives_.NextToPlace(place.size());
  Buffer target;
  return size != 0 && !unclaiming_ && receives_.arriving_bytes() == 0 &&
         shared_.Lend(place.data(), size, target) && receives_.ClaimInPlace(target);
}

void InPlaceReceive::Unclaim() {
  if (active() && !std::exchange(unclaiming_, true)) control_(rings::Opcode::kUnclaim);
}

// The two rings keep no order between them, so the engine may not have had the claim yet.
void InPlaceReceive::OnUnclaimed() {
  unclaiming_ = false;
  Unclaim();
}

}  // namespace rdmad::core
