#include "server/rc/rc_connector.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "dataplane/device/vendor_errors.h"
#include "dataplane/engine/messenger.h"
#include "server/runtime/slots.h"

namespace rdmad::resources {
namespace {

using std::chrono::milliseconds;
using SignalKind = RcSignal::Kind;

constexpr milliseconds kBusyTick{25};
constexpr milliseconds kQuietTick{1000};
constexpr milliseconds kSetUpPatience{4000};
constexpr milliseconds kFirstRepeatWithUd{100};
constexpr milliseconds kSlowestRepeat{1000};
// Longer than a signal can be delayed, so that none can come again after its serial has been
// forgotten.
constexpr std::chrono::seconds kPeerMemory{60};
// The least time that a link is safe from one that waits. With UD, that one loses only speed.
constexpr milliseconds kTurnWithoutUd{100};
constexpr milliseconds kTurnWithUd{1000};
// After so many, a link leaves out the further ports, one of which may be the cause.
constexpr uint32_t kFailuresBeforeOneRail = 2;
constexpr size_t kMaxBacklog = 1024;
constexpr size_t kMaxRcPeers = 16'384;
// A request holds room in the pool, so no peer may keep it waiting for ever.
constexpr uint32_t kMostRepeatsWhileWaiting = 16;

milliseconds PauseAfter(uint32_t failures) {
  return failures == 0 ? milliseconds(0) : milliseconds(125 << std::min(failures, 8U));
}

milliseconds RepeatAfter(bool relayed, uint32_t repeats) {
  return relayed ? kSlowestRepeat
                 : std::min(kFirstRepeatWithUd * (1 << std::min(repeats, 4U)), kSlowestRepeat);
}

}  // namespace

void RcConnector::SetRelay(directory::Relay* relay) {
  threads_.Call([&] {
    channel_.SetRelay(relay);
    for (auto& [handle, pool] : pools_) Listen(pool);
  });
  channel_.Drain();
}

void RcConnector::AddPort(uint64_t handle, const Port& port, size_t engine,
                          const Address& address) {
  Listen(pools_[handle] = {handle, &port, engine, address});
}

void RcConnector::SetAddress(uint64_t handle, const Address& address) {
  Pool& pool = pools_.at(handle);
  pool.address = address;
  Listen(pool);
}

void RcConnector::SetPathMtu(uint64_t handle, const Host& host, uint32_t mtu) {
  Pool& pool = pools_.at(handle);
  Peer& peer = pool.peers[host];
  if (peer.attempt)
    Send(pool, host, Blank(pool, host, SignalKind::kClose, peer.attempt->ours.link));
  Abandon(pool, host);
  peer.path_mtu = std::bit_floor(mtu);
  peer.failures = 0;
  timer_.RunWithin(kQuietTick);
}

void RcConnector::ForgetPathMtu(uint64_t handle, const Host& host) {
  std::map<Host, Peer>& peers = pools_.at(handle).peers;
  if (const auto found = peers.find(host); found != peers.end())
    found->second.path_mtu = kNoPathMtu;
}

RcConnector::Attempt* RcConnector::Pool::Find(const Host& host, uint64_t id) {
  const auto peer = peers.find(host);
  if (peer == peers.end() || !peer->second.attempt) return nullptr;
  return peer->second.attempt->ours.link == id ? &*peer->second.attempt : nullptr;
}

absl::Status RcConnector::ProblemWith(const Address& peer) const {
  for (const auto& [handle, pool] : pools_) {
    const Host host = HostOf(peer, *pool.port);
    const auto found = pool.peers.find(host);
    if (found != pool.peers.end() && pool.NeedsPackets(host) && !found->second.problem.ok()) {
      return found->second.problem;
    }
  }
  return absl::OkStatus();
}

void RcConnector::AddCounters(std::map<std::string, uint64_t>& counters) const {
  counters["rc_signals_refused"] = refused_;
  uint64_t& open = counters["open_rc_links"];
  for (const auto& [handle, pool] : pools_) open += pool.held;
}

void RcConnector::Later(uint64_t port, std::function<void(Pool&)> action) {
  threads_.control.Post([this, port, action = std::move(action)] {
    if (const auto found = pools_.find(port); found != pools_.end()) action(found->second);
  });
}

void RcConnector::LaterIfRoom(uint64_t port, std::function<void(Pool&)> action) {
  if (backlog_ >= kMaxBacklog) return;
  ++backlog_;
  Later(port, [this, action = std::move(action)](Pool& pool) {
    --backlog_;
    action(pool);
  });
}

void RcConnector::RcWanted(uint64_t port, const Host& host) {
  LaterIfRoom(port, [this, host](Pool& pool) {
    const Peer& peer = pool.peers[host];
    const bool pausing = os::Clock::now() < peer.changed_at + PauseAfter(peer.failures);
    if (peer.attempt || (pausing && !pool.NeedsPackets(host))) return;
    ++pool.serial;
    Enqueue(pool, host, {Blank(pool, host, RcSignal::Kind::kRequest, NewIncarnation())});
  });
}

void RcConnector::RcClosed(uint64_t port, const Host& host, uint64_t id,
                           std::optional<device::Completion> failure) {
  Later(port, [this, host, id, failure](Pool& pool) {
    if (pool.Find(host, id) == nullptr) return;
    Send(pool, host,
         Blank(pool, host, failure ? RcSignal::Kind::kFailed : RcSignal::Kind::kClose, id));
    if (!failure) return Abandon(pool, host);
    Fail(pool, host,
         absl::UnavailableError(
             device::DescribeFailure(pool.port->info, failure->status, failure->vendor_error)));
  });
}

void RcConnector::Enqueue(Pool& pool, const Host& host, Attempt attempt) {
  threads_.AssertOnControl();
  attempt.since = os::Clock::now();
  pool.queue.emplace_back(host, attempt.ours.link);
  pool.peers[host].attempt = std::move(attempt);
  StartQueued(pool);
  timer_.RunWithin(kBusyTick);
}

void RcConnector::StartQueued(Pool& pool) {
  if (pool.queue.empty() || pool.held >= limits_.rc_links) return;
  // Were all its room taken by requests of its own, two full pools would wait for each other.
  size_t asking = std::count_if(pool.peers.begin(), pool.peers.end(), [](const auto& entry) {
    const std::optional<Attempt>& attempt = entry.second.attempt;
    return attempt && !attempt->theirs && attempt->phase != Attempt::Phase::kQueued &&
           attempt->phase != Attempt::Phase::kOpen;
  });
  std::erase_if(pool.queue, [&](const auto& entry) {
    const auto& [host, id] = entry;
    Attempt* attempt = pool.Find(host, id);
    if (attempt == nullptr || attempt->phase != Attempt::Phase::kQueued) return true;
    if (pool.held >= limits_.rc_links || (!attempt->theirs && 2 * asking++ >= limits_.rc_links)) {
      return false;
    }
    attempt->left_queue_at = os::Clock::now();
    Build(pool, host, NewDraft(pool, host, id),
          [theirs = attempt->theirs](RcDraft& draft, RcSignal& ours) {
            return theirs ? draft.Accept(*theirs, ours) : draft.Offer(ours);
          });
    return true;
  });
}

std::shared_ptr<RcDraft> RcConnector::NewDraft(Pool& pool, const Host& host, uint64_t id) {
  std::vector<RcDraft::Site> sites{{pool.port, pool.port->state, pool.peers.at(host).path_mtu}};
  for (const Port* port : ports_.usable()) {
    if (port != pool.port && port->info.has_rc &&
        port->info.rc_over_tcp == pool.port->info.rc_over_tcp &&
        pool.peers.at(host).failures < kFailuresBeforeOneRail) {
      sites.push_back({port, port->state});
    }
  }
  // Only a few get a rail.
  std::ranges::stable_sort(std::span(sites).subspan(1), std::greater<>(),
                           [](const RcDraft::Site& site) { return site.state.speed_mbps; });
  engine::RcLinkSpec spec{
      .handle = engine::MakeHandle(runtime::NextGeneration(), 0), .id = id, .host = host};
  const auto on_destroyed = [this, port = pool.handle,
                             link = spec.handle](engine::KeepAlive* keep_alive) {
    delete keep_alive;
    Later(port, [this, link](Pool& freed) {
      threads_.engines[freed.engine].Post(
          [link](engine::Loop& loop) { loop.messenger()->rc().Forget(link); });
      --freed.held;
      StartQueued(freed);
    });
  };
  spec.keep_alive = {new engine::KeepAlive, on_destroyed};
  ++pool.held;
  return std::make_shared<RcDraft>(std::move(spec), pool.engine, pool.NeedsPackets(host),
                                   std::move(sites), domains_, threads_.reaper);
}

void RcConnector::Build(Pool& pool, const Host& host, std::shared_ptr<RcDraft> draft, Work work) {
  Attempt& attempt = *pool.peers.at(host).attempt;
  const bool connects = attempt.theirs || attempt.phase == Attempt::Phase::kAsked;
  attempt.phase = Attempt::Phase::kBuilding;
  threads_.workers.Post([this, port = pool.handle, host, draft = std::move(draft),
                         work = std::move(work), ours = attempt.ours, connects]() mutable {
    const absl::Status status = work(*draft, ours);
    Later(port, [=, this](Pool& later) {
      if (later.Find(host, ours.link) == nullptr) return;
      if (status.ok()) return OnBuilt(later, host, draft, ours, connects);
      if (connects) Send(later, host, Blank(later, host, RcSignal::Kind::kFailed, ours.link));
      Fail(later, host, status);
    });
  });
}

void RcConnector::OnBuilt(Pool& pool, const Host& host, const std::shared_ptr<RcDraft>& draft,
                          const RcSignal& ours, bool connected) {
  Peer& peer = pool.peers.at(host);
  Attempt& attempt = *peer.attempt;
  attempt.ours = ours;
  attempt.since = os::Clock::now();
  attempt.phase = connected ? Attempt::Phase::kOpen : Attempt::Phase::kAsked;
  if (connected) {
    peer.problem = absl::OkStatus();
    peer.failing_since.reset();
    engine::RcLinkSpec spec = draft->Take();
    spec.accepted = attempt.theirs.has_value();
    spec.set_up = attempt.since - attempt.left_queue_at;
    threads_.engines[pool.engine].Post([spec = std::move(spec)](engine::Loop& loop) mutable {
      loop.messenger()->rc().Add(std::move(spec));
    });
    StartQueued(pool);
  } else {
    attempt.draft = draft;
    attempt.repeat_at = attempt.since + RepeatAfter(pool.NeedsPackets(host), 0);
    timer_.RunWithin(attempt.repeat_at - attempt.since);
  }
  if (attempt.theirs || !connected) Send(pool, host, ours);
}

void RcConnector::Abandon(Pool& pool, const Host& host) {
  Peer& peer = pool.peers[host];
  const std::optional<Attempt> attempt = std::exchange(peer.attempt, std::nullopt);
  peer.changed_at = os::Clock::now();
  if (!attempt || attempt->phase != Attempt::Phase::kOpen) return;
  if (peer.changed_at - attempt->since >= kPeerMemory) peer.failures = 0;
  threads_.engines[pool.engine].Post([host, id = attempt->ours.link](engine::Loop& loop) {
    loop.messenger()->rc().Close(host, id);
  });
}

void RcConnector::Fail(Pool& pool, const Host& host, absl::Status problem, bool final) {
  Abandon(pool, host);
  Peer& peer = pool.peers.at(host);
  problem = {problem.code(), absl::StrCat("the RC link from ", pool.port->name(), " (",
                                          ToIpString(pool.address.gid), ") to ",
                                          host.lid != 0 ? absl::StrCat("LID ", host.lid)
                                                        : ToIpString(Gid{host.gid}),
                                          " failed: ", problem.message())};
  if (problem != peer.problem) spdlog::warn("{}", std::string(problem.message()));
  peer.problem = std::move(problem);
  ++peer.failures;
  // A long pause means that nobody was trying.
  const Time now = os::Clock::now();
  if (!peer.failing_since || now - *peer.failing_since > 2 * limits_.unreachable_after)
    peer.failing_since = now;
  if ((final || now - *peer.failing_since >= limits_.unreachable_after) &&
      pool.NeedsPackets(host)) {
    peer.failures = 0;
    peer.failing_since.reset();
    threads_.engines[pool.engine].Post([host](engine::Loop& loop) {
      loop.messenger()->transport().FailHost(host, engine::TransportNow());
    });
  }
}

void RcConnector::Tick(Pool& pool) {
  const Time now = os::Clock::now();
  Time next = now + std::min<os::Clock::duration>(kQuietTick, limits_.rc_idle);
  std::erase_if(pool.peers, [&](const auto& entry) {
    return !entry.second.attempt && entry.second.path_mtu == kNoPathMtu &&
           now - entry.second.changed_at >= kPeerMemory;
  });
  for (auto& [host, peer] : pool.peers) {
    if (!peer.attempt || peer.attempt->phase == Attempt::Phase::kOpen) continue;
    Attempt& attempt = *peer.attempt;
    const bool asked = attempt.phase == Attempt::Phase::kAsked;
    if (asked && now - attempt.since >= kSetUpPatience) {
      Send(pool, host, Blank(pool, host, RcSignal::Kind::kClose, attempt.ours.link));
      Fail(pool, host,
           absl::UnavailableError(
               pool.NeedsPackets(host)
                   ? "it did not answer; check that its daemon runs and reaches the same directory"
                   : "it did not answer"));
    } else if (asked && now >= attempt.repeat_at) {
      attempt.repeat_at = now + RepeatAfter(pool.NeedsPackets(host), ++attempt.repeats);
      Send(pool, host, attempt.ours);
    } else if (attempt.phase == Attempt::Phase::kQueued && now - attempt.since >= kPeerMemory) {
      Abandon(pool, host);
    }
    if (asked && peer.attempt) next = std::min(next, attempt.repeat_at);
  }
  std::erase_if(pool.queue,
                [&](const auto& entry) { return !pool.Find(entry.first, entry.second); });
  StartQueued(pool);
  if (pool.held != 0) {
    const size_t room = pool.held >= limits_.rc_links ? pool.queue.size() : 0;
    const bool urgent = std::any_of(pool.queue.begin(), pool.queue.end(), [&](const auto& entry) {
      return pool.NeedsPackets(entry.first);
    });
    threads_.engines[pool.engine].Post([=, this, port = pool.port->index](engine::Loop& loop) {
      loop.messenger()->rc().Trim(port, limits_.rc_idle, room,
                                  urgent ? kTurnWithoutUd : kTurnWithUd);
    });
  }
  if (pool.peers.empty()) return;
  timer_.RunWithin(pool.queue.empty() ? next - now : kBusyTick);
}

void RcConnector::Listen(Pool& pool) {
  const auto port = static_cast<uint16_t>(pool.port->index);
  pool.listening = channel_.Listen(pool.address, [this, handle = pool.handle, port](auto signal) {
    if (!signal) {
      ++refused_;
      return;
    }
    const Host from{signal->gid, signal->qpn, signal->lid, port};
    LaterIfRoom(handle, [this, from, signal](Pool& to) { OnSignal(to, from, *signal); });
  });
}

RcSignal RcConnector::Blank(const Pool& pool, const Host& to, SignalKind kind, uint64_t id) {
  return {.kind = kind,
          .lid = pool.address.lid,
          .qpn = pool.address.qpn,
          .gid = pool.address.gid.bytes,
          .incarnation = pool.address.incarnation,
          .serial = pool.serial,
          .link = id,
          .target_qpn = to.qpn};
}

void RcConnector::Send(const Pool& pool, const Host& to, RcSignal signal) {
  if (pool.NeedsPackets(to)) return channel_.Send(to, signal);
  signal.proof = secrets_.Prove(signal.proven(), 0);
  threads_.engines[pool.engine].Post([to, signal](engine::Loop& loop) {
    loop.messenger()->transport().Signal(to, signal.bytes(), engine::TransportNow());
  });
}

void RcConnector::RcUnknown(uint64_t port, const Host& host, uint64_t id) {
  LaterIfRoom(port, [this, host, id](Pool& pool) {
    if (pool.Find(host, id) == nullptr) Send(pool, host, Blank(pool, host, SignalKind::kClose, id));
  });
}

void RcConnector::RcSignalled(uint64_t port, const Host& host, std::span<const std::byte> bytes) {
  const std::optional<RcSignal> signal = RcSignal::Parse(bytes);
  if (!signal || !secrets_.Verify(signal->proven(), signal->proof)) {
    ++refused_;
    return;
  }
  LaterIfRoom(port, [this, host, signal](Pool& pool) { OnSignal(pool, host, *signal); });
}

void RcConnector::OnSignal(Pool& pool, const Host& from, const RcSignal& signal) {
  if (signal.target_qpn != pool.address.qpn ||
      (signal.rails[0].used() && (signal.packet_qpn != 0) != pool.NeedsPackets(from))) {
    ++refused_;
    return;
  }
  if (signal.kind == SignalKind::kRequest) return OnRequest(pool, from, signal);
  if (signal.kind == SignalKind::kAccept) return OnAccept(pool, from, signal);
  Attempt* attempt = pool.Find(from, signal.link);
  if (attempt == nullptr) return;
  if (signal.kind == SignalKind::kWait) {
    if (attempt->phase == Attempt::Phase::kAsked && attempt->repeats < kMostRepeatsWhileWaiting) {
      attempt->since = os::Clock::now();
    }
    return;
  }
  if (signal.kind == SignalKind::kClose) return Abandon(pool, from);
  if (signal.kind == SignalKind::kFailed) {
    return Fail(pool, from, absl::UnavailableError("the other end has the reason in its log"));
  }
  Fail(pool, from,
       absl::FailedPreconditionError(
           "this port is used with RC alone and that one with UD alone; give them a kind of link "
           "in common with --link or --device"),
       true);
}

void RcConnector::OnRequest(Pool& pool, const Host& host, const RcSignal& request) {
  const auto reply = [&](SignalKind kind) {
    Send(pool, host, Blank(pool, host, kind, request.link));
  };
  if (!pool.port->info.has_rc) return reply(SignalKind::kNoRc);
  if (const Attempt* same = pool.Find(host, request.link)) {
    if (!same->theirs) return;
    return same->phase == Attempt::Phase::kOpen ? Send(pool, host, same->ours)
                                                : reply(SignalKind::kWait);
  }
  const bool replayed_from_elsewhere = std::ranges::any_of(pool.peers, [&](const auto& other) {
    return other.first != host && other.second.incarnation == request.incarnation &&
           other.second.serial >= request.serial;
  });
  if (replayed_from_elsewhere || (pool.peers.size() >= kMaxRcPeers && !pool.peers.contains(host))) {
    ++refused_;
    return;
  }
  Peer& peer = pool.peers[host];
  if (request.incarnation == peer.incarnation && request.serial <= peer.serial) {
    ++refused_;
    return reply(SignalKind::kClose);
  }
  peer.incarnation = request.incarnation;
  peer.serial = request.serial;
  // If both ask at once, the lower id wins, and the other end will see that too.
  if (const std::optional<Attempt>& own = peer.attempt;
      own && !own->theirs && own->phase != Attempt::Phase::kQueued &&
      own->phase != Attempt::Phase::kOpen && own->ours.link < request.link) {
    return;
  }
  Abandon(pool, host);
  Enqueue(pool, host, {Blank(pool, host, SignalKind::kAccept, request.link), request});
}

void RcConnector::OnAccept(Pool& pool, const Host& host, const RcSignal& answer) {
  Attempt* attempt = pool.Find(host, answer.link);
  if (attempt == nullptr) {
    ++refused_;
    return Send(pool, host, Blank(pool, host, SignalKind::kClose, answer.link));
  }
  if (attempt->phase != Attempt::Phase::kAsked) return;
  Peer& peer = pool.peers.at(host);
  peer.incarnation = answer.incarnation;
  peer.serial = answer.serial;
  Build(pool, host, std::move(attempt->draft),
        [answer](RcDraft& draft, RcSignal&) { return draft.Finish(answer); });
}

}  // namespace rdmad::resources
