#pragma once

#include <list>
#include <memory>
#include <vector>

#include "sdk/core/outcomes.h"
#include "sdk/core/routes.h"

namespace rdmad::core {

// A message, from its posting until the backend has finished with it.
struct Send {
  std::list<Send>::iterator place;
  uint64_t number = 0;
  std::shared_ptr<Route>
      route;  // A spare keeps it, since its next message is likely to go there too.
  uint32_t size = 0;
  rings::Envelope envelope;
  Buffer buffer;        // What the backend sends from.
  Buffer staged;        // Until it has been copied there.
  uint32_t copied = 0;  // Of the staged bytes.
  std::string name;     // That it was sent to, if it may follow that to a successor.
  uint8_t lookups = 0;
  bool watched = false;
  bool transmitted = false;
  bool abandoned = false;
  bool maybe_delivered = false;  // Of one that has failed.
};

// Memory for a message that is yet to be written and posted.
struct Draft {
  const void* source = nullptr;  // The application's bytes, if it has them already.
  rings::Envelope envelope;
  bool written = false;  // The buffer is that very memory.
  Buffer buffer;
  uint32_t size = 0;
  Route* route = nullptr;  // Clear it when giving up the lock.
  uint64_t opening = 0;
};

// The messages that have been posted and have no outcome. It never waits, and never sends a message
// twice. Each peer has a window of its own.
//
// A message waits on the heap if the daemon has yet to find its peer or its memory, or if stuck
// peers hold much of what the daemon shares with us.
class Outbox {
 public:
  explicit Outbox(const Options& options);

  Outcomes& outcomes() { return outcomes_; }
  void Attach(Backend& backend);
  // Every unfinished message fails.
  void Detach(const Error& cause);

  // Posts a message and gives it its outcome, success, if that takes no waiting. Otherwise it is
  // false, and has done nothing.
  bool TryDeliver(const rdmad_peer& peer, const Payload& payload, const rings::Envelope& envelope,
                  uint64_t* ticket);
  bool IsDirect(uint64_t incarnation) const {
    const Route* route = routes_.FindIncarnation(incarnation);
    return route != nullptr && backend_->IsDirect(route->destination);
  }
  // These two errors have no text, and mean "not yet": RDMAD_RING_FULL for a full window, and
  // RDMAD_TIMED_OUT for the daemon. The second comes only if the caller `waits`. With `overdraw`,
  // the first never comes.
  Error Reserve(const rdmad_peer& peer, size_t size, bool waits, bool overdraw, Draft& draft);
  // True if the draft, which Reserve has just given, will leave while it is being written. Commit
  // it next, and then call Backend::ReportWritten.
  bool StartWriting(const Draft& draft);
  // Gives the message's number.
  uint64_t Commit(const rdmad_peer& peer, Draft& draft, bool watched);
  // All the steps for a small message of the library's own. It is kept even if its window is full.
  Error Post(const rdmad_peer& peer, const rings::Envelope& envelope,
             std::span<const std::byte> bytes, uint64_t& ticket);
  // That of the peer which a message has just been posted to.
  uint64_t IncarnationOf(const rdmad_peer& peer) const;
  rdmad_address AddressOf(uint64_t incarnation) {
    return routes_.ByAddress({.incarnation = incarnation}).destination.peer.address;
  }
  bool expects_large_messages() const {
    return backend_ != nullptr && backend_->expects_large_messages();
  }
  bool IsCurrent(const Draft& draft) const {
    return backend_ != nullptr && draft.opening == opening_;
  }
  // As Reserve, for a caller that waits.
  Error Resolve(const rdmad_peer& peer, rdmad_address& address);
  // The next send to that name asks the daemon.
  void ForgetName(const std::string& name);
  Error CheckPeer(const rdmad_peer& peer) const;
  // Gives how many messages it has given up on. Check the peer first.
  uint64_t Abandon(const rdmad_peer& peer);
  void CancelAll();

  // Transmits what can go now. False if nothing has.
  bool Launch();
  // Whether Launch has more to do at once.
  bool copying() const { return copying_; }

  // Whether the first so many messages have outcomes.
  bool Finished(uint64_t count) const {
    return unfinished_.empty() || unfinished_.front().number > count;
  }
  bool empty() const { return unfinished_.empty(); }
  // For a time-out. They name the peer of the oldest unfinished message, that of a watched one, and
  // `peer`.
  Error ExplainWait() const;
  Error ExplainWait(uint64_t ticket) const;
  Error ExplainWait(const rdmad_peer& peer);

  // From the backend.
  const Peer& PeerOf(uint64_t token) const { return SendOf(token).route->destination.peer; }
  void OnFinished(uint64_t token, const Error& error);
  void OnUnread(uint64_t incarnation, uint32_t count);
  void ForgetTraffic(uint64_t incarnation);

 private:
  // The daemon, which is trusted, gives a token back.
  static Send& SendOf(uint64_t token) { return *reinterpret_cast<Send*>(token); }

  Route& RouteTo(const rdmad_peer& peer);
  void Find(Route& route, const Peer& peer);
  void OnFound(Route& route, Route& asked, const Destination& found);

  bool WindowIsFull(const Route& route, uint32_t size) const;
  bool MayTransmit(const Route& route, uint32_t size) const;
  bool WaitsForItsName(const Route& route) const;
  bool TransmitsAtOnce(const Route& route, uint32_t size) const {
    return route.queued.empty() && MayTransmit(route, size) && !WaitsForItsName(route) &&
           backend_->CanTransmit();
  }
  Error Acquire(const Route& route, uint32_t size, Buffer& buffer);
  void Enqueue(Route& route, Send& send);
  bool Launch(Route& route);
  // False if it must wait.
  bool MoveToSharedMemory(Route& route, Send& send);
  void Starve(Route& route);
  void Transmit(Route& route, Send& send);

  void BeginLoss(Route& route, const Error& error);
  void Explain(Route& route, const Error& reason);
  void ConcludeLoss(Route& route);
  uint64_t Abandon(Route& route);

  static void AddToWindow(Route& route, Send& send);
  static void RemoveFromWindow(Route& route, const Send& send);
  void Fail(Send& send, const Error& cause, bool maybe_delivered, Route* lost);
  void Recycle(std::list<Send>& from, Send& send);

  const Options& options_;
  const bool follows_names_;  // A message that found its peer gone goes to the name's new holder.
  const uint32_t window_;
  Backend* backend_ = nullptr;
  uint64_t opening_ = 0;
  Routes routes_;
  Outcomes outcomes_;

  std::list<Send> unfinished_;  // Oldest first.
  std::list<Send> abandoned_;   // The backend still has their memory.
  std::list<Send> spare_;
  size_t in_flight_ = 0;
  uint64_t in_flight_bytes_ = 0;
  size_t name_lookups_ = 0;
  std::vector<std::shared_ptr<Route>> starved_;
  bool copying_ = false;
};

}  // namespace rdmad::core
