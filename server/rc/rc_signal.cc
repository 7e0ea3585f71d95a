#include "server/rc/rc_signal.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace rdmad::resources {
namespace {

static_assert(std::has_unique_object_representations_v<RcSignal>);
static_assert(sizeof(RcSignal) <= transport::kMaxSignalBytes);

bool IsPlausible(const RcSignal::Rail& rail) {
  const auto is_qpn = [](uint32_t qpn) { return qpn != 0 && qpn <= kMaxQpn; };
  return !rail.used() ||
         (std::has_single_bit(rail.mtu) && rail.mtu >= 256 && rail.mtu <= 4096 &&
          rail.protocol <= Protocol::kInfiniBand && ValidatePort(rail.address()).ok() &&
          std::all_of(rail.qpns.begin(), rail.qpns.end(), is_qpn));
}

}  // namespace

std::optional<RcSignal> RcSignal::Parse(std::span<const std::byte> bytes) {
  RcSignal signal;
  if (bytes.size() != sizeof signal) return std::nullopt;
  std::memcpy(&signal, bytes.data(), sizeof signal);
  const bool has_rails = signal.kind == Kind::kRequest || signal.kind == Kind::kAccept;
  if (signal.version != kVersion || signal.kind < Kind::kRequest || signal.kind > Kind::kWait ||
      signal.link == 0 || signal.packet_qpn > kMaxQpn || signal.rails[0].used() != has_rails ||
      !std::all_of(signal.rails.begin(), signal.rails.end(), IsPlausible)) {
    return std::nullopt;
  }
  return signal;
}

}  // namespace rdmad::resources
