#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/device/soft/queues.h"
#include "dataplane/device/soft/rc_dialler.h"

namespace rdmad::device::soft {

// An RC queue pair on a TCP connection. The kernel copies straight from a send's memory and into a
// receive's. A send completes once the other end has acknowledged that it has landed.
//
// Acknowledgements share the connection with that end's sends. So while one of those waits for a
// receive here, our own sends do not complete.
class SoftRcQueuePair final : public QueuePair {
 public:
  static constexpr uint32_t kMaxSegments = 256;

  // Takes over `number`, and releases it to `numbers` at the end.
  SoftRcQueuePair(SoftCompletionQueue& completions, const QueuePairOptions& options,
                  RcDialler& dialler, QpnAllocator& numbers, uint32_t number);
  ~SoftRcQueuePair() override;

  uint32_t number() const noexcept override { return number_; }
  absl::Status Connect(const Connection& connection) override;
  void Start() override;
  void Stop() override;
  size_t PostSends(std::span<const SendRequest> requests) noexcept override;
  size_t PostReceives(std::span<const ReceiveRequest> requests) noexcept override;
  bool PostScattered(const SendRequest& request,
                     std::span<const Segment> segments) noexcept override;
  bool PostScattered(const ReceiveRequest& request,
                     std::span<const Segment> segments) noexcept override;
  absl::Status Reset() override {
    return absl::UnimplementedError("an RC queue pair cannot be reset");
  }

  // For the scheduler. A turn moves a bounded number of bytes, and is true if more can move.
  void OnEvents(uint32_t events) noexcept;
  bool TakeTurn() noexcept;

 private:
  // Goes before each send's bytes, or alone. Its integers are little-endian.
  struct Frame {
    static constexpr uint16_t kSend = 1;
    static constexpr uint16_t kHasImmediate = 2;

    uint32_t length = 0;
    uint32_t immediate = 0;
    uint16_t flags = 0;
    uint16_t acknowledged = 0;  // So many more of the other end's sends have landed.
  };
  template <typename Request>
  struct Posted : Request {
    std::span<const Segment> segments;  // Empty if its bytes are at `data`.
  };
  struct Sent {
    uint64_t id;
    bool signalled;
  };

  void OnPosted(size_t requests) noexcept;
  // Each makes one system call if it can move anything.
  bool CanWrite() const noexcept;
  void Write() noexcept;
  bool CanRead() const noexcept;
  void Read() noexcept;
  // Goes as far as it can with the bytes that have been read.
  void Digest() noexcept;
  // Takes the result of a call that could have moved `wanted` bytes. Gives how many it has.
  size_t Moved(ssize_t result, size_t wanted, bool& ready) noexcept;
  // Fails all its work, now and from now on.
  void Halt(uint8_t status, int error) noexcept;

  SoftCompletionQueue& completions_;
  RcScheduler& scheduler_;
  RcDialler& dialler_;
  QpnAllocator& numbers_;
  const uint32_t number_;
  std::atomic<int> connected_ = -1;  // From another thread, until the engine takes it.
  os::Descriptor socket_;
  bool readable_ = true;
  bool writable_ = true;
  bool hung_up_ = false;
  Completion failure_{};

  Fifo<Posted<SendRequest>> sends_;  // Not wholly written.
  Fifo<Sent> unacknowledged_;
  Frame outgoing_;
  size_t written_ = 0;  // Of that frame and its bytes.
  uint16_t owed_ = 0;   // Acknowledgements.

  Fifo<Posted<ReceiveRequest>> receives_;
  Frame incoming_;
  size_t read_ = 0;  // Of that frame and its bytes.
};

}  // namespace rdmad::device::soft
