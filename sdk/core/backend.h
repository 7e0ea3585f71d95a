#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "sdk/core/buffer.h"
#include "sdk/core/error.h"
#include "sdk/core/monitor.h"
#include "sdk/core/options.h"
#include "sdk/core/payload.h"
#include "sdk/core/peer.h"
#include "sdk/core/read_count.h"

namespace rdmad::core {

class Grants;
class Inbox;
class InPlaceReceive;
class Outbox;
class Transfers;
struct Arrival;

struct Sender : Pinned<Sender>::Target {
  explicit Sender(Peer from) : peer(std::move(from)) {}
  Peer peer;
};

// A peer as one backend knows it.
struct Destination {
  Peer peer;
  uint64_t id = rings::kNoPeer;
  int64_t traffic = 0;  // See DirectRings.
};

// Memory that the application has allocated or adopted.
struct Allocation {
  std::shared_ptr<std::byte> data;
  size_t size = 0;
};

// One opening of an endpoint: its rings, or its gRPC stream. It reports to the outbox and the
// inbox. Every call needs the endpoint's lock, and none waits.
//
// It lasts while messages that it has received are unread or unreleased, also after a reopen.
class Backend : public Pinned<Backend>::Target {
 public:
  // They last as long as the monitor.
  struct Owner {
    Monitor& monitor;
    const Options& options;
    Outbox& outbox;
    Inbox& inbox;
    Grants& grants;
    Transfers& transfers;
  };
  struct Info {
    rdmad_address address{};
    std::string description;   // A serialized rdmad.v1.Endpoint.
    uint32_t send_window = 0;  // The most that one peer may have in flight.
    bool shares_memory = false;
    uint64_t memory_quota = UINT64_MAX;  // In bytes. Its user's other endpoints need some too.
  };
  using OnAllocated = std::function<void(const Error&, Allocation)>;
  using OnFound = std::function<void(const Error&, const Destination&)>;

  explicit Backend(const Owner& owner) : owner_(owner) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // It starts to open when it is made. Nothing else may be called before this is true, but Close.
  bool opened() const { return opened_; }
  // Why it could not open, or why nothing will complete any more.
  const Error& failure() const { return failure_; }
  const Info& info() const { return info_; }

  virtual std::shared_ptr<WakeSource> wake_source() { return nullptr; }
  // Takes in what has happened. False if nothing has.
  virtual bool Poll() { return false; }
  // Passes on all that has been given since the last call. True if that has finished a send.
  virtual bool Flush() = 0;
  // Makes sure that a daemon's death shows at the next Poll.
  virtual void Probe() {}

  // By name if it has one, and otherwise by address. With both, it does not settle for that
  // incarnation while the directory has another. `done` may run before this returns.
  virtual void FindPeer(const Peer& peer, OnFound done) = 0;
  virtual void RemovePeer(uint64_t /*id*/) {}
  // Gives the daemon's word on why it is unreachable, which may be empty.
  virtual void AskProblem(uint64_t /*id*/, const std::function<void(const std::string&)>& done) {
    done("");
  }

  // RDMAD_TIMED_OUT while the daemon is being asked for memory, and RDMAD_RING_FULL while the peer
  // holds it all.
  virtual Error Acquire(const Destination& to, uint32_t size, bool first_of_peer,
                        Buffer& buffer) = 0;
  // Memory for the application, which is on the heap unless the daemon can share it. `done` may
  // run before this returns. With a `file`, it is all of that memfd.
  virtual void Allocate(size_t size, os::Descriptor file, const OnAllocated& done) {
    if (file.valid()) {
      return done(
          {RDMAD_FAILED_PRECONDITION,
           "a memfd cannot be passed over TCP; map it yourself, or run this on the daemon's host"},
          {});
    }
    auto* const memory = static_cast<std::byte*>(std::calloc(size, 1));
    done(
        memory != nullptr ? Error() : ResourcesError("allocate " + std::to_string(size) + " bytes"),
        {{memory, std::free}, size});
  }
  // These three are for grants and transfers, and need Info::shares_memory. The first is false
  // unless the bytes lie within one allocation. The second has the errors of BufferPool::Acquire.
  virtual bool FindShared(const void* /*data*/, size_t /*size*/, Buffer& /*buffer*/) {
    return false;
  }
  virtual Error AcquireShared(uint32_t /*size*/, Buffer& /*buffer*/) { return ClosedError(); }
  virtual void Post(const rings::SendEntry& /*entry*/) {}
  // In place of Acquire, if the message can be sent from where it is.
  virtual bool Lend(const Destination& /*to*/, const void* /*data*/, uint32_t /*size*/,
                    Buffer& /*buffer*/) {
    return false;
  }
  // All the steps at once, for a peer with no unfinished message. False if it takes the steps.
  virtual bool TryDeliver(const Destination& /*to*/, const Payload& /*payload*/,
                          const rings::Envelope& /*envelope*/) {
    return false;
  }
  // Whether messages to that peer take a direct ring.
  virtual bool IsDirect(const Destination& /*to*/) { return false; }
  virtual bool CanTransmit() { return true; }
  // Its outcome goes to the outbox, with `token`. It may take the buffer. `in_flight` is how many
  // that peer has now.
  virtual void Transmit(Destination& to, Buffer& buffer, uint32_t size,
                        const rings::Envelope& envelope, uint64_t token, uint32_t in_flight) = 0;
  // Whether a message to that peer can leave while it is still being written. If so, the next one
  // that is transmitted does, and ReportWritten must follow until it is whole.
  virtual bool StartWriting(const Destination& /*to*/) { return false; }
  virtual void ReportWritten(uint32_t /*bytes*/, bool /*whole*/) {}
  // Hastens the outcomes of all that has been transmitted to that peer.
  virtual void Cancel(const Destination& to) = 0;

  // The inbox has been given a message, has handed one to the application or taken it back, and has
  // had one released.
  void OnArrived() { ++arrived_; }
  // `number` is from NumberNext, or null for a message of a direct ring, which keeps its own count.
  void MarkRead(const uint64_t* number, bool read) {
    read_ += read ? 1 : -1;
    if (number == nullptr) return;
    read_count_.Mark(*number, read);
    if (!owner_.options.gateway()) ReportRead(read_count_.in_turn());
  }
  void OnReleased() {
    // Not when the last is read, since it may yet be put back.
    if (++released_ == arrived_ && left_ && !owner_.options.gateway()) Close();
  }
  uint64_t NumberNext() { return read_count_.Add(); }
  // Lets senders use the message's room again. Memory that the arrival holds stays valid.
  virtual void Recycle(const Arrival& arrival) = 0;
  uint64_t read() const { return read_; }
  bool has_unread() const { return read_ != arrived_; }
  virtual uint64_t arriving_bytes() const = 0;
  // Whether a large message has been announced, or is on its way.
  virtual bool expects_large_messages() const { return false; }
  // Null if no message can be received straight into that memory.
  virtual InPlaceReceive* InPlaceReceiveFor(std::span<std::byte> /*place*/) { return nullptr; }
  // For the gateway: how many large messages may be fetched at once, and how many of the confirmed
  // ones its client has yet to read.
  virtual void LimitClaims(uint64_t /*count*/) {}
  void SetUnread(uint64_t count) { ReportRead(confirmed_ - std::min(count, confirmed_)); }

  // With confirm_receives: those that have been read and not confirmed.
  uint32_t confirmable() const { return std::max(read_count_.in_turn(), confirmed_) - confirmed_; }
  virtual void Confirm(uint32_t count) = 0;
  virtual bool confirming() const { return false; }

  // Once it is no longer receiving, nothing more goes to the inbox.
  virtual void StopReceiving() = 0;
  bool receiving() const { return receiving_; }
  // After Leave it closes by itself, once all that has arrived has been released.
  virtual void Leave() = 0;
  virtual void Close() = 0;
  // Whether the daemon has yet to answer one of those two.
  virtual bool ending() const = 0;

 protected:
  virtual void ReportRead(uint64_t /*count*/) {}

  const Owner owner_;
  bool opened_ = false;
  bool receiving_ = true;
  bool left_ = false;
  Error failure_;
  Info info_;
  uint64_t arrived_ = 0;
  uint64_t read_ = 0;
  ReadCount read_count_;
  uint64_t released_ = 0;
  uint64_t confirmed_ = 0;
};

}  // namespace rdmad::core
