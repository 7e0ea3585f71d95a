#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "server/rc/rc_domains.h"
#include "server/rc/rc_signal.h"

namespace rdmad::resources {

// The device objects of an RC link until an engine takes them. Its calls block, so they are for
// workers, one at a time. Dropping it destroys all that it has made.
class RcDraft {
 public:
  // A port as the control thread last saw it.
  struct Site {
    const Port* port = nullptr;
    device::PortState state;
    uint32_t path_mtu = UINT32_MAX;  // Set if the path to the peer is known to be narrow.

    uint32_t mtu() const { return std::min(state.mtu, path_mtu); }
  };

  // `spec` has its handle, id, host and remains. The first site is the port of that host.
  RcDraft(engine::RcLinkSpec spec, size_t engine, bool with_packets, std::vector<Site> sites,
          RcDomains& domains, runtime::Reaper& reaper);

  // Either Offer and then Finish, or else Accept. Those that take a signal fill in its rails.
  absl::Status Offer(RcSignal& request);
  absl::Status Finish(const RcSignal& answer);
  absl::Status Accept(const RcSignal& request, RcSignal& answer);

  engine::RcLinkSpec Take() { return std::move(spec_); }

 private:
  absl::Status OfferRail(const Site& site, RcSignal& request);
  absl::Status AcceptRail(const Site& site, const RcSignal& request, size_t place,
                          RcSignal& answer);
  // Null if none of the unused sites shares a rail, a subnet or a route with `theirs`.
  const Site* SiteFor(const RcSignal::Rail& theirs) const;
  absl::StatusOr<engine::RcRailSpec> MakeRail(const Site& site);
  absl::Status MakePackets(const Site& site, const engine::RcRailSpec& rail);
  // `packet_qpn` counts only on the first rail.
  absl::Status Connect(const Site& site, engine::RcRailSpec& rail, const Route& route,
                       const RcSignal::Rail& theirs, uint32_t packet_qpn) const;

  engine::RcLinkSpec spec_;
  const size_t engine_;
  const bool with_packets_;
  const std::vector<Site> sites_;
  RcDomains& domains_;
  runtime::Reaper& reaper_;
  // For each rail that was offered: its site, and the GID index that it named.
  std::vector<std::pair<const Site*, uint32_t>> offered_;
};

}  // namespace rdmad::resources
