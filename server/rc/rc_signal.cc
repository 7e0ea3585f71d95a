#include "server/rc/rc_signal.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace rdmad::resources {
namespace {

static_assert(std::has_unique_object_representations_v<RcSignal>);
static_assert(sizeof(RcSignal) <= transport::kMaxSignalBytes);

bool IsPlausible(const RcSignal::Leg& leg) {
  const auto is_qpn = [](uint32_t qpn) { return qpn != 0 && qpn <= kMaxQpn; };
  return !leg.used() ||
         (std::has_single_bit(leg.mtu) && leg.mtu >= 256 && leg.mtu <= 4096 &&
          leg.protocol <= Protocol::kInfiniBand && ValidatePort(leg.address()).ok() &&
          std::all_of(leg.qpns.begin(), leg.qpns.end(), is_qpn));
}

}  // namespace

std::optional<RcSignal> RcSignal::Parse(std::span<const std::byte> bytes) {
  RcSignal signal;
  if (bytes.size() != sizeof signal) return std::nullopt;
  std::memcpy(&signal, bytes.data(), sizeof signal);
  const bool has_legs = signal.kind == Kind::kRequest || signal.kind == Kind::kAccept;
  if (signal.version != kVersion || signal.kind < Kind::kRequest || signal.kind > Kind::kWait ||
      signal.link == 0 || signal.packet_qpn > kMaxQpn || signal.legs[0].used() != has_legs ||
      !std::all_of(signal.legs.begin(), signal.legs.end(), IsPlausible)) {
    return std::nullopt;
  }
  return signal;
}

}  // namespace rdmad::resources
