// Channels and queues on libibverbs. burst.h says which thread may call what.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/device/device.h"
#include "dataplane/device/verbs/routes.h"

namespace rdmad::device::verbs {

struct VerbsAddressHandle final : AddressHandle {
  explicit VerbsAddressHandle(Owned<ibv_ah> handle) : ah(std::move(handle)) {}
  const Owned<ibv_ah> ah;
};

class VerbsChannel final : public Channel {
 public:
  // The channel's descriptor must be non-blocking.
  explicit VerbsChannel(Owned<ibv_comp_channel> channel) : channel_(std::move(channel)) {}

  int descriptor() const noexcept override { return channel_->fd; }
  void Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept override;

  ibv_comp_channel& get() const { return *channel_; }

 private:
  const Owned<ibv_comp_channel> channel_;
};

class VerbsQueuePair;

class VerbsCompletionQueue final : public CompletionQueue {
 public:
  static absl::StatusOr<std::unique_ptr<CompletionQueue>> Open(VerbsChannel& channel, size_t engine,
                                                               uint32_t depth, uint64_t cookie);

  // The queue that an event names. Destroying a queue waits for its events to be acknowledged, so
  // it is alive until then.
  static VerbsCompletionQueue& Of(const ibv_cq& cq) {
    return *static_cast<VerbsCompletionQueue*>(cq.cq_context);
  }

  int Poll(std::span<Completion> completions) noexcept override;
  bool Arm() noexcept override;

  // Any thread.
  ibv_cq* get() const { return cq_.get(); }
  uint64_t cookie() const { return cookie_; }
  void Break() { broken_.store(true, std::memory_order_relaxed); }

  void Attach(VerbsQueuePair& queue_pair);
  void Detach(VerbsQueuePair& queue_pair);

 private:
  explicit VerbsCompletionQueue(uint64_t cookie) : cookie_(cookie) {}
  VerbsQueuePair* Find(uint32_t qpn) noexcept;

  const uint64_t cookie_;
  std::atomic<bool> broken_{false};
  absl::flat_hash_map<uint32_t, VerbsQueuePair*> queue_pairs_;
  VerbsQueuePair* last_used_ = nullptr;
  Owned<ibv_cq> cq_;  // Last, so that the other members outlive its events.
};

class VerbsQueuePair final : public QueuePair {
 public:
  static absl::StatusOr<std::unique_ptr<QueuePair>> Open(ibv_pd& pd, PortId port,
                                                         VerbsCompletionQueue& completions,
                                                         const QueuePairOptions& options);

  uint32_t number() const noexcept override { return qp_->qp_num; }
  void Start() override { completions_.Attach(*this); }
  void Stop() override { completions_.Detach(*this); }
  size_t PostSends(std::span<const SendRequest> requests) noexcept override;
  size_t PostReceives(std::span<const ReceiveRequest> requests) noexcept override;
  absl::Status Connect(const Connection& connection) override;
  absl::Status Reset() override;

  // False if `wc` is for work that a Reset has discarded.
  bool Translate(const ibv_wc& wc, Completion& completion) noexcept;

 private:
  // A failed completion does not tell a send from a receive, and a receive must lead to its GRH. So
  // wr_id holds the direction and a serial number, and the caller's id waits here.
  struct Ledger {
    explicit Ledger(uint32_t depth);
    size_t Slot(uint64_t serial) const { return serial & (ids.size() - 1); }

    std::vector<uint64_t> ids;
    uint64_t next_serial = 0;
    std::atomic<uint64_t> first_live_serial{0};
  };

  VerbsQueuePair(PortId port, VerbsCompletionQueue& completions, const QueuePairOptions& options);
  absl::Status CreateQp(ibv_pd& pd);
  absl::Status MakeReady();
  absl::Status Modify(ibv_qp_attr attributes, int mask);

  const PortId port_;
  const QueuePairOptions options_;
  VerbsCompletionQueue& completions_;
  Ledger sends_;
  Ledger receives_;
  uint32_t max_inline_bytes_ = 0;
  std::vector<uint8_t> headers_;  // On UD, a GRH for each slot of `receives_`.
  Owned<ibv_mr> header_region_;
  Owned<ibv_qp> qp_;  // Last, so that the device lets go of the headers before they are freed.
};

}  // namespace rdmad::device::verbs
