#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "dataplane/engine/engine.h"
#include "server/ports/limits.h"
#include "server/rc/rc_draft.h"
#include "server/rc/signal_channel.h"
#include "server/runtime/event.h"
#include "server/runtime/threads.h"

namespace rdmad::resources {

// The transport's name for a peer's port, as reached from ours.
inline transport::Host HostOf(const Address& peer, const Port& port) {
  return {peer.gid.bytes, peer.qpn, peer.lid, static_cast<uint16_t>(port.index)};
}

// Sets up RC links when engines want them, and keeps their number under the limit. Control thread
// only, apart from the events.
class RcConnector final : public engine::RcEvents {
 public:
  RcConnector(runtime::Threads& threads, const Limits& limits, transport::Secrets& secrets,
              Ports& ports, RcDomains& domains)
      : threads_(threads), limits_(limits), secrets_(secrets), ports_(ports), domains_(domains) {}

  // Any thread that may block. It returns once the old relay is no longer in use.
  void SetRelay(directory::Relay* relay);

  // A message port. One with no RC is added too, so that it can say so.
  void AddPort(uint64_t handle, const Port& port, size_t engine, const Address& address);
  void SetAddress(uint64_t handle, const Address& address);
  // Links to that host use no larger packets from now on.
  void SetPathMtu(uint64_t handle, const transport::Host& host, uint32_t mtu);
  void ForgetPathMtu(uint64_t handle, const transport::Host& host);
  void Stop() { pools_.clear(); }

  // Why the last link to a message endpoint that needs one could not be made.
  absl::Status ProblemWith(const Address& peer) const;
  void AddCounters(std::map<std::string, uint64_t>& counters) const;

 private:
  static constexpr uint32_t kNoPathMtu = UINT32_MAX;  // No path has been found narrow.

  using Host = transport::Host;
  using Time = os::Clock::time_point;

  struct Attempt {
    enum class Phase : uint8_t { kQueued, kBuilding, kAsked, kOpen };

    RcSignal ours;                   // A request, or the answer to...
    std::optional<RcSignal> theirs;  // ...this one.
    Phase phase = Phase::kQueued;
    Time since;  // In this phase, or last told to wait.
    Time left_queue_at;
    Time repeat_at;
    uint32_t repeats = 0;
    std::shared_ptr<RcDraft> draft;  // In kAsked.
  };
  struct Peer {
    std::optional<Attempt> attempt;
    uint64_t incarnation = 0;
    uint64_t serial = 0;  // Its requests up to this one are stale.
    uint32_t failures = 0;
    uint32_t path_mtu = kNoPathMtu;
    Time changed_at;
    std::optional<Time> failing_since;  // With no link open in between.
    absl::Status problem;
  };
  struct Pool {
    uint64_t handle = 0;
    const Port* port = nullptr;
    size_t engine = 0;
    Address address;
    uint64_t serial = 0;
    size_t held = 0;  // Links whose queue pairs exist, or are being made.
    std::map<Host, Peer> peers;
    std::deque<std::pair<Host, uint64_t>> queue;  // For room, with the link's id.
    std::shared_ptr<void> listening;

    bool NeedsPackets(const Host& host) const {
      return IsRcOnly(address.qpn) || IsRcOnly(host.qpn);
    }
    // Null unless that link is the peer's present one.
    Attempt* Find(const Host& host, uint64_t id);
  };
  using Work = std::function<absl::Status(RcDraft&, RcSignal& ours)>;

  void RcWanted(uint64_t port, const Host& host) override;
  void RcUnknown(uint64_t port, const Host& host, uint64_t id) override;
  void RcSignalled(uint64_t port, const Host& host, std::span<const std::byte> bytes) override;
  void RcClosed(uint64_t port, const Host& host, uint64_t id,
                std::optional<device::Completion> failure) override;

  // Any thread. These run `action` on the control thread, if the port is still there. The second is
  // for what others can cause at will, and drops it if too much is waiting.
  void Later(uint64_t port, std::function<void(Pool&)> action);
  void LaterIfRoom(uint64_t port, std::function<void(Pool&)> action);

  void Listen(Pool& pool);
  static RcSignal Blank(const Pool& pool, const Host& to, RcSignal::Kind kind, uint64_t id);
  void Send(const Pool& pool, const Host& to, RcSignal signal);
  void OnSignal(Pool& pool, const Host& host, const RcSignal& signal);
  void OnRequest(Pool& pool, const Host& host, const RcSignal& request);
  void OnAccept(Pool& pool, const Host& host, const RcSignal& answer);

  void Enqueue(Pool& pool, const Host& host, Attempt attempt);
  void StartQueued(Pool& pool);
  std::shared_ptr<RcDraft> NewDraft(Pool& pool, const Host& host, uint64_t id);
  void Build(Pool& pool, const Host& host, std::shared_ptr<RcDraft> draft, Work work);
  void OnBuilt(Pool& pool, const Host& host, const std::shared_ptr<RcDraft>& draft,
               const RcSignal& ours, bool connected);
  // Ends the peer's attempt, and closes its link.
  void Abandon(Pool& pool, const Host& host);
  // `final`: there is no point in trying again.
  void Fail(Pool& pool, const Host& host, absl::Status problem, bool final = false);
  void Tick(Pool& pool);

  runtime::Threads& threads_;
  const Limits limits_;
  transport::Secrets& secrets_;
  Ports& ports_;
  RcDomains& domains_;
  std::map<uint64_t, Pool> pools_;  // By handle.
  std::atomic<size_t> backlog_ = 0;
  std::atomic<uint64_t> refused_ = 0;
  SignalChannel channel_;
  runtime::Event timer_{threads_.control, [this] {
                          for (auto& [handle, pool] : pools_) Tick(pool);
                        }};
};

}  // namespace rdmad::resources
