// The calls that an engine makes on a device. Unless marked otherwise, each belongs to the thread
// of the engine that owns the channel, and does not block, allocate or log.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace rdmad::device {

// The most requests or completions that one call moves.
inline constexpr size_t kMaxBurst = 64;

// Values of ibv_wc_status that devices without libibverbs report too.
inline constexpr uint8_t kSuccess = 0;
inline constexpr uint8_t kLocalLengthError = 1;
inline constexpr uint8_t kLocalOperationError = 2;
inline constexpr uint8_t kLocalProtectionError = 4;
inline constexpr uint8_t kFlushed = 5;
inline constexpr uint8_t kRetriesExceeded = 12;  // The other end has gone, or is silent.
inline constexpr uint8_t kGeneralError = 21;

struct Connection;

// Must outlive every posted send that names it.
class AddressHandle {
 public:
  virtual ~AddressHandle() = default;

  // Any thread. The UDP source port that packets really leave from; 0 if the device does not say.
  virtual uint16_t udp_source_port() const noexcept { return 0; }
};

struct SendRequest {
  uint64_t id;
  const std::byte* data;
  // On UD at most the port's MTU: Soft-RoCE reports success for more, and sends nothing.
  uint32_t length;
  uint32_t key;
  const AddressHandle* destination;  // This and the next two are for UD.
  uint32_t qpn;
  uint32_t qkey;
  uint32_t immediate;  // Host byte order.
  bool has_immediate;
  bool signalled;  // A device may also report the sends that do not ask for it.
};

// Room for a payload. The device keeps the 40-byte network header in memory of its own.
struct ReceiveRequest {
  uint64_t id;
  std::byte* data;
  uint32_t length;  // At least the port's MTU, or one remote datagram can halt the queue pair.
  uint32_t key;
};

// One piece of a request's memory, under the request's key.
struct Segment {
  std::byte* data;
  uint32_t length;
};

// Unless `status` is kSuccess, only the first four fields mean anything. Those after them describe
// a receive, so the caller keeps the direction in `id`.
struct Completion {
  uint64_t id;
  uint32_t vendor_error;  // The device's own code; an errno on the soft device.
  uint8_t status;         // An ibv_wc_status.
  bool halted;            // The queue pair does no more work until it is Reset().
  bool has_immediate;
  uint8_t service_level;
  uint16_t source_lid;
  uint32_t source_qpn;
  uint32_t length;  // Of the payload.
  uint32_t immediate;
  // The 40 bytes that ParseGrh reads, or null. Valid until the queue pair's next PostReceives.
  const uint8_t* grh;
};

// A UD queue pair, ready to send; or an RC one, which is ready after Connect. Sends complete in
// posting order, unless Info::unordered_sends, and so do receives. The caller counts slots: a
// send's is free once it, or a later send, has been polled.
class QueuePair {
 public:
  // Any thread, after Stop(). Afterwards the device touches none of its memory or address handles.
  virtual ~QueuePair() = default;

  virtual uint32_t number() const noexcept = 0;  // Any thread.

  // These bracket the engine's use of the queue pair. They may allocate.
  virtual void Start() {}
  virtual void Stop() {}

  // Each takes at most kMaxBurst requests and returns how many, from the front, the device took.
  // Fewer than all means that the queue pair has halted. The last send must be signalled.
  virtual size_t PostSends(std::span<const SendRequest> requests) noexcept = 0;
  virtual size_t PostReceives(std::span<const ReceiveRequest> requests) noexcept = 0;

  // RC only. As those two, for one request whose `length` bytes lie in up to
  // QueuePairOptions::segments pieces, in place of at its `data`. The list stays until it
  // completes.
  virtual bool PostScattered(const SendRequest& /*request*/,
                             std::span<const Segment> /*segments*/) noexcept {
    return false;
  }
  virtual bool PostScattered(const ReceiveRequest& /*request*/,
                             std::span<const Segment> /*segments*/) noexcept {
    return false;
  }

  // Takes back receive `id` with no completion, if it is the oldest that still waits for a packet.
  // Only devices with Info::returns_receives can.
  virtual bool ReclaimReceive(uint64_t /*id*/) noexcept { return false; }

  // RC only, on a worker thread before Start(). On RoCE this can wait a second for the neighbour.
  virtual absl::Status Connect(const Connection& /*connection*/) {
    return absl::UnimplementedError("this is not an RC queue pair");
  }

  // UD only. The engine is about to ask for a Reset, perhaps of one that has not halted by itself.
  virtual void EnterError() noexcept {}

  // UD only. A worker thread, once the queue pair has halted; the engine posts nothing meanwhile,
  // but goes on polling. Discards all posted work, with or without completions, and makes the queue
  // pair ready again, under a new number if it had to be made anew. Then Stop and Start it. After
  // a failure it may be called again.
  virtual absl::Status Reset() = 0;
};

class CompletionQueue {
 public:
  // Any thread, after its queue pairs. The channel may go on reporting its cookie for a while.
  virtual ~CompletionQueue() = default;

  // Fills at most kMaxBurst entries. Negative if the queue is broken for good.
  virtual int Poll(std::span<Completion> completions) noexcept = 0;

  // One-shot: the next completion that is added makes the channel report this queue. Those already
  // there do not, so poll after arming. False if the queue is broken for good.
  virtual bool Arm() noexcept = 0;
};

// One engine's link to one device.
class Channel {
 public:
  virtual ~Channel() = default;

  // Readable (level-triggered) whenever Progress has work that nothing else would prompt.
  virtual int descriptor() const noexcept = 0;

  // Moves a bounded number of packets, and calls `wake` with the cookie of each armed completion
  // queue that gained an entry; spare calls are allowed. The engine calls it on every turn on which
  // it polls one of the channel's queues or has seen the descriptor `readable`. On hardware it
  // costs nothing unless `readable`.
  virtual void Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept = 0;

  // While the engine promises to call Progress on every turn, the descriptor need not become
  // readable. False: the channel cannot let the engine off that promise yet.
  virtual bool SetBusyPolled(bool /*promised*/) noexcept { return true; }
};

}  // namespace rdmad::device
