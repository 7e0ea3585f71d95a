#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/device/soft/inbox.h"
#include "dataplane/device/soft/rc_scheduler.h"
#include "dataplane/device/soft/transmitter.h"

namespace rdmad::device::soft {

class SoftChannel;
class SoftQueuePair;

// What the channels of one device share. Only `mtu` changes while engines run.
struct ChannelGroup {
  uint16_t pkey = kDefaultPkey;
  std::atomic<uint32_t> mtu{0};
  std::vector<std::unique_ptr<SoftChannel>> channels;
};

// Receives for one engine at one address. Only that engine touches its counts.
struct ReceiveSocket {
  os::Descriptor descriptor;
  Gid gid;
  uint64_t reads_since_empty = 0;
  uint32_t drops = 0;
  uint32_t turns_left = 0;  // For which it is read unprompted.
};
using ReceiveSockets = std::vector<std::shared_ptr<ReceiveSocket>>;

// One engine's share of a soft device: receive sockets, and the queue pairs that they feed. Only
// that engine calls it.
class SoftChannel final : public Channel {
 public:
  static absl::Status AddTo(ChannelGroup& group, Counters& counters);

  // Any thread. It reads these from its next Progress on. The first is likely to be the busiest.
  void SetSockets(ReceiveSockets sockets);
  void AdoptSockets() noexcept;

  int descriptor() const noexcept override { return epoll_.get(); }
  void Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept override;
  bool SetBusyPolled(bool promised) noexcept override;

  uint32_t engine() const { return engine_; }  // Any thread.
  uint32_t mtu() const { return group_.mtu.load(std::memory_order_relaxed); }
  Counters& counters() { return counters_; }
  RcScheduler& rc_scheduler() { return *rc_scheduler_; }
  Transmitter& transmitter() { return transmitter_; }

  void Attach(SoftQueuePair& queue_pair);
  void Detach(SoftQueuePair& queue_pair);

  // Makes Progress wake `cookie`.
  void Report(uint64_t cookie) noexcept;

  // One-shot: Progress calls ResumeSends once `socket` has room.
  void ResumeWhenWritable(SoftQueuePair& queue_pair, int socket) noexcept;
  void CancelResume(SoftQueuePair& queue_pair) noexcept;

 private:
  struct Stall {
    SoftQueuePair* queue_pair;
    int socket;
  };

  SoftChannel(ChannelGroup& group, Counters& counters, os::Descriptor epoll,
              os::Descriptor report_event, os::Descriptor inbox_event,
              std::unique_ptr<RcScheduler> rc_scheduler);

  void ReadOtherSockets(bool readable) noexcept;
  void ReadSocket(ReceiveSocket& socket) noexcept;
  // Returns the number of packets in the datagram, or 0 if there was none.
  size_t ReadDatagram(ReceiveSocket& socket) noexcept;
  // `packets` holds whole packets of `packet_bytes` each. Returns how many.
  size_t CheckAndDeliver(const Flow& flow, uint8_t traffic_class, std::span<const uint8_t> packets,
                         size_t packet_bytes, uint8_t first_id) noexcept;
  void Deliver(const Grh& grh, std::span<const uint8_t> packet) noexcept;
  void ReadInbox() noexcept;
  void CountOverflow(ReceiveSocket& socket) noexcept;
  void ResumeOneStall() noexcept;

  ChannelGroup& group_;
  const uint32_t engine_;
  Counters& counters_;
  const os::Descriptor epoll_;  // Of the sockets, both eventfds, the scheduler, and `stalls_`.
  const os::Descriptor report_event_;
  const std::unique_ptr<RcScheduler> rc_scheduler_;

  absl::flat_hash_map<uint32_t, SoftQueuePair*> queue_pairs_;
  SoftQueuePair* last_used_ = nullptr;
  // Attach reserves room in these two.
  std::vector<uint64_t> reports_;
  std::vector<Stall> stalls_;
  size_t next_stall_ = 0;
  bool in_progress_ = false;
  bool report_event_set_ = false;
  bool busy_polled_ = false;
  ReceiveSockets sockets_;
  std::mutex next_sockets_mutex_;
  ReceiveSockets next_sockets_;
  std::atomic<bool> has_next_sockets_ = false;  // Written under that mutex.
  IcrcCache icrcs_;

  alignas(64) Inbox inbox_;
  Transmitter transmitter_;
  alignas(64) std::array<uint8_t, 65536> buffer_;
};

}  // namespace rdmad::device::soft
