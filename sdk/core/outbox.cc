#include "sdk/core/outbox.h"

#include <algorithm>
#include <cstring>
#include <set>

namespace rdmad::core {
namespace {

using State = Route::State;

constexpr uint64_t kWindowBytes = uint64_t{64} << 20;
// A peer may have in flight a part of what the other peers have left of this or of half the quota,
// and of the engine's limit on sends. So stuck peers get less and less, down to one message each.
constexpr uint64_t kSharedBytes = uint64_t{2} << 30;
constexpr uint64_t kShareOfBytes = 16;
constexpr uint64_t kShareOfSends = 64;

constexpr uint32_t kCopySliceBytes = 1 << 20;  // Copied under the lock at a time.
constexpr uint8_t kMaxLookups = 3;
constexpr std::chrono::seconds kFailedLookupLife{1};  // After that, whoever asked has gone.

bool Older(const Send* a, const Send* b) { return a->number < b->number; }

uint64_t Share(uint64_t whole, uint64_t used_by_others, uint64_t parts) {
  return (whole - std::min(whole, used_by_others)) / parts;
}

Error NoRoomError(const Route& route) {
  const std::string sends =
      std::to_string(route.unfinished) + " sends to " + Describe(route.destination.peer);
  return {RDMAD_TIMED_OUT,
          sends + (route.state == State::kReady && route.in_flight != 0
                       ? " did not finish in time; check that it is reading and that both daemons "
                         "run, allow more time, or abandon it"
                       : " did not finish in time, because the daemon has not answered; check it "
                         "with `rdmactl status`, or allow more time")};
}

Error LingerError(const Route& route) {
  return {RDMAD_CLOSED, "the endpoint was closed, and " + NoRoomError(route).text};
}

}  // namespace

Outbox::Outbox(const Options& options)
    : options_(options),
      follows_names_(options.datagrams() || options.gateway()),
      window_(std::bit_ceil(options.request.send_depth)),
      routes_(options.datagrams()) {}

void Outbox::Attach(Backend& backend) {
  backend_ = &backend;
  ++opening_;
  outcomes_.SetBackend(backend_);
}

void Outbox::Detach(const Error& cause) {
  backend_ = nullptr;
  outcomes_.SetBackend(nullptr);
  // While the counts are whole.
  for (const Send& send : unfinished_) {
    Route& route = *send.route;
    if (route.loss) continue;
    route.loss = cause.status == RDMAD_CLOSED ? LingerError(route) : cause;
  }
  while (!unfinished_.empty()) {
    Send& send = unfinished_.front();
    const std::shared_ptr<Route> route = send.route;
    route->queued.clear();
    route->failed.clear();
    Fail(send, route->loss, send.transmitted || send.maybe_delivered, nullptr);
  }
  abandoned_.clear();
  starved_.clear();
  routes_.Clear();
  in_flight_ = in_flight_bytes_ = name_lookups_ = 0;
  copying_ = false;
}

Route& Outbox::RouteTo(const rdmad_peer& peer) {
  const std::string_view name = NameToFind(peer);
  Route& route = name.empty() ? routes_.ByAddress(peer.address) : routes_.ByName(name);
  if (route.state == State::kReady && route.failures.empty()) [[likely]]
    return route;

  if (route.state == State::kLost && route.loss_expires != Clock::time_point::max() &&
      Clock::now() > route.loss_expires) {
    Routes::Reset(route, backend_);
    return RouteTo(peer);
  }
  Peer& known = route.destination.peer;
  if (route.state == State::kUnknown && name.empty()) {
    known.address = peer.address;
    if (peer.name != nullptr && IsValidName(peer.name)) known.name = peer.name;
  }
  if (route.failures.unread() != 0 &&
      (route.state == State::kUnknown || route.state == State::kReady)) {
    BeginLoss(route, PeerClosedError(Describe(known)));
  } else if (route.state == State::kUnknown) {
    Find(route, name.empty() ? Peer{.address = peer.address} : Peer{std::string(name)});
  }
  return route;
}

Error Outbox::CheckPeer(const rdmad_peer& peer) const {
  const std::string_view name = NameToFind(peer);
  const bool has_address =
      peer.address.qpn != 0 || peer.address.incarnation != 0 || peer.address.lid != 0 ||
      std::ranges::any_of(peer.address.gid, [](uint8_t byte) { return byte != 0; });
  if (!name.empty() || !has_address) return CheckName("peer name", name);
  if (options_.datagrams() || peer.address.incarnation != 0) return {};
  return {RDMAD_INVALID_ARGUMENT,
          "that is not the address of a message endpoint, which has an incarnation; give the whole "
          "address that its owner got on opening it"};
}

void Outbox::Find(Route& route, const Peer& peer) {
  route.state = State::kFinding;
  const bool by_name = !peer.name.empty();
  if (by_name) ++name_lookups_;
  backend_->FindPeer(peer, [this, by_name, route = route.shared_from_this(), epoch = route.epoch,
                            opening = opening_](const Error& error, const Destination& found) {
    if (backend_ == nullptr || opening != opening_) return;
    if (by_name) --name_lookups_;
    if (route->epoch != epoch || route->state != State::kFinding) return;
    if (error) {
      Error reason = error;
      if (error.status == RDMAD_NOT_FOUND) reason.status = RDMAD_UNKNOWN_PEER;
      // The daemon refuses to insert an incarnation that has been replaced.
      if (error.status == RDMAD_RINGS_FAILED)
        reason = PeerRestartedError(Describe(route->destination.peer));
      if (route->queued.empty()) route->loss_expires = Clock::now() + kFailedLookupLife;
      route->state = State::kLosing;
      return Explain(*route, reason);
    }
    if (!by_name && found.peer.name.empty() && found.id != rings::kNoPeer) {
      routes_.NoteInserted(*route, *backend_);
    }
    OnFound(by_name ? routes_.ByAddress(found.peer.address) : *route, *route, found);
  });
}

// `asked` is a name's own route, or `route` itself.
void Outbox::OnFound(Route& route, Route& asked, const Destination& found) {
  if (route.state == State::kUnknown || route.state == State::kFinding) {
    route.state = State::kReady;
    route.destination.peer.address = found.peer.address;
  }
  // A member that has left the vector and come back has a new id.
  if (&route == &asked || !route.inserted) route.destination.id = found.id;
  if (!found.peer.name.empty()) route.destination.peer.name = found.peer.name;
  if (&route != &asked) {
    if (routes_.FindName(found.peer.name) == &asked) routes_.Bind(found.peer.name, route);
    Routes::Reset(asked, backend_);
    for (Send* send : std::exchange(asked.queued, {})) {
      RemoveFromWindow(asked, *send);
      Enqueue(route, *send);
    }
  }
  ConcludeLoss(route);
  Launch(route);
}

bool Outbox::WindowIsFull(const Route& route, uint32_t size) const {
  // A datagram never waits for its peer, so they all share one window.
  if (options_.datagrams()) return unfinished_.size() >= window_;
  return route.unfinished >= window_ ||
         (size > options_.slot_bytes && route.unfinished_bytes >= kWindowBytes);
}

bool Outbox::MayTransmit(const Route& route, uint32_t size) const {
  if (route.state != State::kReady || route.abandoned != 0) return false;
  if (route.in_flight == 0) return true;
  const uint64_t sends =
      Share(rings::kMaxManagedSends, in_flight_ - route.in_flight, kShareOfSends);
  const uint64_t bytes = Share(std::min(kSharedBytes, backend_->info().memory_quota / 2),
                               in_flight_bytes_ - route.in_flight_bytes, kShareOfBytes);
  return route.in_flight < std::min<uint64_t>(sends, backend_->info().send_window) &&
         (size <= options_.slot_bytes || route.in_flight_bytes < bytes);
}

// Earlier messages that were posted to its name may yet turn out to be for it.
bool Outbox::WaitsForItsName(const Route& route) const {
  if (name_lookups_ == 0) [[likely]]
    return false;
  const Route* named = routes_.FindName(route.destination.peer.name);
  return named != nullptr && named != &route && named->state == State::kFinding &&
         !named->queued.empty();
}

bool Outbox::TryDeliver(const rdmad_peer& peer, const Payload& payload,
                        const rings::Envelope& envelope, uint64_t* ticket) {
  const std::string_view name = NameToFind(peer);
  const Route* route =
      name.empty() ? routes_.FindIncarnation(peer.address.incarnation) : routes_.FindName(name);
  if (route == nullptr || route->unfinished != 0 || route->in_flight != 0 ||
      route->state != State::kReady || !route->failures.empty() || WaitsForItsName(*route) ||
      !backend_->TryDeliver(route->destination, payload, envelope)) {
    return false;
  }
  const uint64_t number = outcomes_.BeginAndSucceed(payload.size, ticket != nullptr);
  if (ticket != nullptr) *ticket = number;
  return true;
}

Error Outbox::Reserve(const rdmad_peer& peer, size_t size, bool waits, bool overdraw,
                      Draft& draft) {
  if (!options_.datagrams() && size > rings::kMaxMessageBytes) return MessageTooLongError(size);
  if (options_.datagrams() && draft.envelope.kind != rings::TagKind::kNone)
    return DatagramsCannotError("have tags or make calls");
  routes_.Trim(*backend_);
  Route* known = routes_.FindName(NameToFind(peer));
  if (known == nullptr || known->state != State::kReady || !known->failures.empty()) {
    if (Error error = CheckPeer(peer)) return error;
    known = &RouteTo(peer);
  }
  // A server need not hear that a caller has gone, so a reply just tries again.
  if (known->state != State::kReady && draft.envelope.kind == rings::TagKind::kReply &&
      !options_.gateway()) [[unlikely]] {
    waits = false;
    if (known->state == State::kLost && known->failures.empty()) {
      Routes::Reset(*known, backend_);
      known = &RouteTo(peer);
    }
  }
  Route& route = *known;
  // Unread messages fail the very next send, even if it cannot wait to hear of a restart.
  if (route.state == State::kLosing && route.unfinished == 0 && !waits) Explain(route, route.loss);
  if (route.state == State::kLost) return outcomes_.ReportLoss(route, route.loss);
  if (route.state != State::kReady && waits) return {RDMAD_TIMED_OUT};
  if (options_.datagrams()) {
    const uint32_t theirs = route.destination.peer.address.mtu;
    const uint32_t mtu = std::min(backend_->info().address.mtu, theirs != 0 ? theirs : UINT32_MAX);
    if (size > mtu) return DatagramTooLongError(size, mtu);
  }
  if (!overdraw && WindowIsFull(route, size)) return {RDMAD_RING_FULL};

  draft.size = size;
  draft.route = &route;
  draft.opening = opening_;
  if (options_.gateway()) return Acquire(route, size, draft.buffer);
  draft.written = size > options_.slot_bytes && !options_.datagrams() &&
                  backend_->Lend(route.destination, draft.source, size, draft.buffer);
  if (draft.written) return {};
  if (route.queued.empty() && MayTransmit(route, size)) [[likely]] {
    Error error = Acquire(route, size, draft.buffer);
    // After a refusal, its earlier messages may yet give back the memory that is missing.
    const bool final = error.status != RDMAD_RING_FULL && route.in_flight == 0;
    if (!error || (error.status == RDMAD_TIMED_OUT ? waits : final)) return error;
  }
  return Buffer::OnHeap(size, draft.buffer);
}

Error Outbox::Acquire(const Route& route, uint32_t size, Buffer& buffer) {
  Error error = backend_->Acquire(route.destination, size, route.in_flight == 0, buffer);
  if (error.status != RDMAD_NO_RESOURCES || route.in_flight != 0 || empty()) return error;
  const auto held = [](const Send& send) { return send.route->in_flight_bytes; };
  const Route& holder = *std::ranges::max_element(unfinished_, {}, held)->route;
  if (holder.in_flight_bytes >= size) {
    error.text += "; unfinished sends to " + Describe(holder.destination.peer) + " hold " +
                  std::to_string(holder.in_flight_bytes) + " bytes, which abandoning it frees";
  }
  return error;
}

bool Outbox::StartWriting(const Draft& draft) {
  return draft.buffer.region() != 0 && TransmitsAtOnce(*draft.route, draft.size) &&
         backend_->StartWriting(draft.route->destination);
}

uint64_t Outbox::Commit(const rdmad_peer& peer, Draft& draft, bool watched) {
  Route& route = draft.route != nullptr ? *draft.route : RouteTo(peer);
  if (spare_.empty()) {
    spare_.emplace_back();
    spare_.front().place = spare_.begin();
  }
  unfinished_.splice(unfinished_.end(), spare_, spare_.begin());
  Send& send = unfinished_.back();
  const uint64_t number = send.number = outcomes_.Begin(watched ? &send : nullptr);
  send.size = draft.size;
  send.envelope = draft.envelope;
  send.watched = watched;
  if (follows_names_) send.name = NameToFind(peer);
  const bool staged = draft.buffer.region() == 0 && backend_->info().shares_memory;
  (staged ? send.staged : send.buffer) = std::move(draft.buffer);

  if (!staged && TransmitsAtOnce(route, send.size)) [[likely]] {
    AddToWindow(route, send);
    Transmit(route, send);
  } else {
    Enqueue(route, send);
    ConcludeLoss(route);
    Launch(route);
  }
  return number;
}

Error Outbox::Post(const rdmad_peer& peer, const rings::Envelope& envelope,
                   std::span<const std::byte> bytes, uint64_t& ticket) {
  if (backend_ == nullptr) return ClosedError();
  Draft draft{.envelope = envelope};
  if (Error error = Reserve(peer, bytes.size(), /*waits=*/false, /*overdraw=*/true, draft))
    return error;
  std::ranges::copy(bytes, draft.buffer.data());
  ticket = Commit(peer, draft, /*watched=*/true);
  return {};
}

uint64_t Outbox::IncarnationOf(const rdmad_peer& peer) const {
  const Route* named = routes_.FindName(NameToFind(peer));
  return (named != nullptr ? named->destination.peer.address : peer.address).incarnation;
}

Error Outbox::Resolve(const rdmad_peer& peer, rdmad_address& address) {
  if (Error error = CheckPeer(peer)) return error;
  routes_.Trim(*backend_);
  Route& route = RouteTo(peer);
  if (route.state == State::kFinding) return {RDMAD_TIMED_OUT};
  address = route.destination.peer.address;
  if (address.qpn == 0) {  // The lookup has failed.
    const Error error = route.loss;
    if (route.failures.empty() && route.state == State::kLost) Routes::Reset(route, backend_);
    return error;
  }
  const uint32_t ours = backend_->info().address.mtu;
  address.mtu = address.mtu == 0 ? ours : std::min(ours, address.mtu);
  return {};
}

void Outbox::ForgetName(const std::string& name) {
  const Route* route = routes_.FindName(name);
  if (route != nullptr && route->state != State::kFinding) routes_.Unbind(name);
}

void Outbox::AddToWindow(Route& route, Send& send) {
  if (send.route.get() != &route) send.route = route.shared_from_this();
  ++route.unfinished;
  route.unfinished_bytes += send.size;
}

void Outbox::RemoveFromWindow(Route& route, const Send& send) {
  --route.unfinished;
  route.unfinished_bytes -= send.size;
}

void Outbox::Enqueue(Route& route, Send& send) {
  AddToWindow(route, send);
  const auto older = std::find_if(route.queued.rbegin(), route.queued.rend(),
                                  [&](const Send* other) { return Older(other, &send); });
  route.queued.insert(older.base(), &send);
}

bool Outbox::Launch() {
  if (starved_.empty()) [[likely]]
    return false;
  copying_ = false;
  bool launched = false;
  for (const std::shared_ptr<Route>& route : std::exchange(starved_, {})) {
    route->starved = false;
    launched |= Launch(*route);
  }
  return launched;
}

// One that its own window holds back is launched again by its next completion.
bool Outbox::Launch(Route& route) {
  const size_t before = route.queued.size();
  while (!route.queued.empty() && MayTransmit(route, route.queued.front()->size)) {
    Send& send = *route.queued.front();
    if (WaitsForItsName(route) || !backend_->CanTransmit()) {
      Starve(route);
      break;
    }
    if (send.staged && !MoveToSharedMemory(route, send)) break;
    route.queued.pop_front();
    Transmit(route, send);
  }
  return route.queued.size() != before;
}

bool Outbox::MoveToSharedMemory(Route& route, Send& send) {
  if (const Error error = send.buffer ? Error() : Acquire(route, send.size, send.buffer)) {
    if (error.status == RDMAD_TIMED_OUT || error.status == RDMAD_RING_FULL) {
      Starve(route);
    } else if (route.in_flight == 0) {
      BeginLoss(route, error);
    }
    return false;
  }
  const uint32_t bytes = std::min(send.size - send.copied, kCopySliceBytes);
  std::memcpy(send.buffer.data() + send.copied, send.staged.data() + send.copied, bytes);
  send.copied += bytes;
  if (send.copied != send.size) {
    copying_ = true;
    Starve(route);
    return false;
  }
  send.staged = {};
  return true;
}

void Outbox::Starve(Route& route) {
  if (!std::exchange(route.starved, true)) starved_.push_back(route.shared_from_this());
}

void Outbox::Transmit(Route& route, Send& send) {
  send.transmitted = true;
  ++route.in_flight;
  ++in_flight_;
  route.in_flight_bytes += send.size;
  in_flight_bytes_ += send.size;
  backend_->Transmit(route.destination, send.buffer, send.size, send.envelope,
                     reinterpret_cast<uint64_t>(&send), route.in_flight);
}

void Outbox::OnFinished(uint64_t token, const Error& error) {
  Send& send = SendOf(token);
  Route* const route = send.route.get();
  // A loss can move the send to another route, and drop the last reference to this one.
  const std::shared_ptr<Route> kept = error || route->state != State::kReady ? send.route : nullptr;
  send.transmitted = false;
  --route->in_flight;
  --in_flight_;
  route->in_flight_bytes -= send.size;
  in_flight_bytes_ -= send.size;

  if (send.abandoned) {
    --route->abandoned;
    Recycle(abandoned_, send);
  } else if (!error) [[likely]] {
    outcomes_.Succeed(send.number, send.size, send.watched);
    RemoveFromWindow(*route, send);
    Recycle(unfinished_, send);
  } else if (error.status == RDMAD_REFUSED || error.status == RDMAD_PEER_NO_MEMORY) {
    Fail(send, error, /*maybe_delivered=*/false, nullptr);
  } else {
    send.maybe_delivered = error.maybe_delivered;
    route->failed.push_back(&send);
    if (route->state == State::kReady) BeginLoss(*route, error);
  }
  if (route->state != State::kReady) ConcludeLoss(*route);
  if (!route->queued.empty()) Launch(*route);
}

void Outbox::ForgetTraffic(uint64_t incarnation) {
  routes_.ByAddress({.incarnation = incarnation}).destination.traffic = 0;
}

void Outbox::OnUnread(uint64_t incarnation, uint32_t count) {
  routes_.Trim(*backend_);
  Route& route = routes_.ByAddress({.incarnation = incarnation});
  const Peer& peer = route.destination.peer;
  if (options_.gateway()) return options_.gateway_on_unread(peer, count);
  outcomes_.AddUnread(route, count);
  // So that the next send to the name hears of it, even if the name has passed on.
  const Route* named = routes_.FindName(peer.name);
  if (!peer.name.empty() && (named == nullptr || named->state == State::kReady))
    routes_.Bind(peer.name, route);
}

// The engine cannot tell a restart from an end, nor why there is no path, so the daemon is asked.
void Outbox::BeginLoss(Route& route, const Error& error) {
  using rings::Cause;
  route.state = State::kLosing;
  const Peer& peer = route.destination.peer;
  const std::string who = Describe(peer);
  route.loss = error.cause == Cause::kUnknownPeer ? PeerClosedError(who) : error;
  route.loss.cause = error.cause;
  route.loss.maybe_delivered = false;
  const auto explain = [this, route = route.shared_from_this(), epoch = route.epoch](Error reason) {
    if (route->epoch != epoch || route->state != State::kLosing) return;
    reason.cause = route->loss.cause;
    Explain(*route, reason ? reason : route->loss);
  };
  const bool may_have_restarted = error.cause == Cause::kUnknownPeer ||
                                  error.cause == Cause::kPeerClosed ||
                                  error.cause == Cause::kTimedOut;
  // A path that is known to be missing is a better reason than the peer's silence.
  const auto explain_by_path = [=, this, route = route.shared_from_this(), epoch = route.epoch,
                                cause = error.cause] {
    if (route->epoch != epoch || route->state != State::kLosing) return;
    if (cause != Cause::kUnreachable && cause != Cause::kTimedOut) return explain({});
    backend_->AskProblem(route->destination.id, [=](const std::string& problem) {
      explain(problem.empty() ? Error() : UnreachableError(who, problem));
    });
  };
  if (!may_have_restarted || peer.name.empty()) return explain_by_path();
  backend_->FindPeer(
      peer, [=, lost = peer.address.incarnation](const Error& failure, const Destination& now) {
        if (failure || now.peer.address.incarnation == lost) return explain_by_path();
        explain(PeerRestartedError(who));
      });
}

void Outbox::Explain(Route& route, const Error& reason) {
  route.loss = Error(reason);
  route.explained = true;
  ConcludeLoss(route);
}

void Outbox::ConcludeLoss(Route& route) {
  if (!route.explained || route.in_flight != route.abandoned) return;
  const std::shared_ptr<Route> kept = route.shared_from_this();
  route.state = State::kLost;
  const Error loss = route.loss;
  const bool datagrams = options_.datagrams();
  const bool moved = follows_names_ && loss.cause == rings::Cause::kUnknownPeer;
  std::vector<Send*> sends = std::exchange(route.failed, {});
  const size_t tried = sends.size();
  sends.insert(sends.end(), route.queued.begin(), route.queued.end());
  route.queued.clear();

  std::vector<Send*> again;
  for (size_t i = 0; i < sends.size(); ++i) {
    Send& send = *sends[i];
    // One datagram's failure says nothing of those that were not tried.
    const bool may_go = datagrams ? moved || (tried != 0 && i >= tried)
                                  : moved && !send.name.empty() && !send.maybe_delivered;
    if (may_go && ++send.lookups < kMaxLookups) {
      again.push_back(&send);
    } else {
      Fail(send, loss, send.maybe_delivered, datagrams ? nullptr : &route);
    }
  }
  if (datagrams ? sends.empty() : again.empty()) return;
  const rdmad_address address = route.destination.peer.address;
  Routes::Reset(route, backend_);
  for (Send* send : again) {
    RemoveFromWindow(route, *send);
    Route& next = RouteTo({send->name.c_str(), send->name.empty() ? address : rdmad_address{}});
    Enqueue(next, *send);
    ConcludeLoss(next);
    Launch(next);
  }
}

uint64_t Outbox::Abandon(const rdmad_peer& peer) {
  const std::string_view name = NameToFind(peer);
  std::set<std::shared_ptr<Route>> routes;
  if (name.empty()) routes.insert(routes_.ByAddress(peer.address).shared_from_this());
  if (Route* named = routes_.FindName(name)) routes.insert(named->shared_from_this());
  // It may have been answered by its address.
  for (auto send = unfinished_.begin(); !name.empty() && send != unfinished_.end(); ++send) {
    if (send->route->destination.peer.name == name) routes.insert(send->route);
  }
  uint64_t count = 0;
  for (const std::shared_ptr<Route>& route : routes) count += Abandon(*route);
  return count;
}

uint64_t Outbox::Abandon(Route& route) {
  const uint64_t count = route.unfinished;
  const Error reason{RDMAD_ABANDONED, "the sends to " + Describe(route.destination.peer) +
                                          " were abandoned; send again to start afresh"};
  if (route.in_flight != route.abandoned) backend_->Cancel(route.destination);
  route.queued.clear();
  route.failed.clear();
  for (auto next = unfinished_.begin(); route.unfinished != 0;) {
    Send& send = *next++;
    if (send.route.get() == &route)
      Fail(send, reason, send.transmitted || send.maybe_delivered, nullptr);
  }
  route.failures.KeepOnlyUnread();
  if (route.state != State::kReady) Routes::Reset(route, backend_);
  return count;
}

void Outbox::CancelAll() {
  std::set<const Route*> cancelled;
  for (const Send& send : unfinished_) {
    if (send.transmitted && cancelled.insert(send.route.get()).second)
      backend_->Cancel(send.route->destination);
  }
}

void Outbox::Fail(Send& send, const Error& cause, bool maybe_delivered, Route* lost) {
  // A datagram's success does not mean that it arrived either, and the gateway's client has a
  // field.
  Error error =
      options_.datagrams() || options_.gateway() ? cause : cause.OfMessage(maybe_delivered);
  error.maybe_delivered = maybe_delivered && !options_.datagrams();
  if (error.status == RDMAD_TIMED_OUT)
    error.status = RDMAD_UNAVAILABLE;  // It would mean "not yet".
  const bool quiet = send.envelope.kind >= rings::TagKind::kCall;
  outcomes_.Fail(send.number, error, send.watched, quiet, lost);
  RemoveFromWindow(*send.route, send);
  if (!send.transmitted) return Recycle(unfinished_, send);
  send.abandoned = true;
  ++send.route->abandoned;
  abandoned_.splice(abandoned_.end(), unfinished_, send.place);
}

void Outbox::Recycle(std::list<Send>& from, Send& send) {
  constexpr size_t kMostSpare = 4096;
  if (spare_.size() == kMostSpare) spare_.pop_back();
  spare_.splice(spare_.begin(), from, send.place);
  send.buffer = {};
  send.staged = {};
  send.copied = send.lookups = 0;
  send.transmitted = send.abandoned = send.maybe_delivered = false;
}

Error Outbox::ExplainWait() const { return NoRoomError(*unfinished_.front().route); }

Error Outbox::ExplainWait(uint64_t ticket) const {
  return NoRoomError(*outcomes_.Unfinished(ticket).route);
}

Error Outbox::ExplainWait(const rdmad_peer& peer) {
  return options_.datagrams() && !empty() ? ExplainWait() : NoRoomError(RouteTo(peer));
}

}  // namespace rdmad::core
