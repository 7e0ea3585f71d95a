// Channels and queues on libibverbs. burst.h says which thread may call what.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/device/verbs/domain.h"

namespace rdmad::device::verbs {

class VerbsChannel final : public Channel, public Part {
 public:
  explicit VerbsChannel(Adapter& adapter) : Part(adapter) {}
  ~VerbsChannel() override { Leave(); }

  int descriptor() const noexcept override { return channel_->fd; }
  void Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept override;

  ibv_comp_channel& get() const { return *channel_; }

 private:
  absl::Status Make(ibv_context& context) override;
  void Drop() override { channel_ = nullptr; }

  Owned<ibv_comp_channel> channel_;
};

class VerbsQueuePair;

// One that breaks just stays empty; its device then asks to be opened again.
class VerbsCompletionQueue final : public CompletionQueue, public Part {
 public:
  VerbsCompletionQueue(Adapter& adapter, VerbsChannel& channel, size_t engine, uint32_t depth,
                       uint64_t cookie)
      : Part(adapter), channel_(channel), engine_(engine), depth_(depth), cookie_(cookie) {}
  ~VerbsCompletionQueue() override { Leave(); }

  int Poll(std::span<Completion> completions) noexcept override;
  bool Arm() noexcept override;

  ibv_cq* get() const { return cq_.get(); }
  uint64_t cookie() const { return cookie_; }

  void Attach(uint32_t qpn, VerbsQueuePair& queue_pair);
  void Detach(uint32_t qpn, const VerbsQueuePair& queue_pair);

 private:
  absl::Status Make(ibv_context& context) override;
  void Drop() override { cq_ = nullptr; }
  VerbsQueuePair* Find(uint32_t qpn) noexcept;
  int TakeHeld(std::span<Completion> completions) noexcept;

  const VerbsChannel& channel_;
  const size_t engine_;
  const uint32_t depth_;
  const uint64_t cookie_;
  absl::flat_hash_map<uint32_t, VerbsQueuePair*> queue_pairs_;
  std::pair<uint32_t, VerbsQueuePair*> last_used_{};
  uint32_t failed_polls_ = 0;  // In a row.
  bool holding_ = false;       // A receive has completed before its turn, so others may too.
  Owned<ibv_cq> cq_;
};

class VerbsQueuePair final : public QueuePair, public Part {
 public:
  // Each makes every entry of a queue larger. With 30, one still fits 512 bytes on mlx5.
  static constexpr uint32_t kMaxSegments = 30;

  VerbsQueuePair(Adapter& adapter, const VerbsProtectionDomain& domain,
                 VerbsCompletionQueue& completions, const QueuePairOptions& options);
  ~VerbsQueuePair() override { Leave(); }

  uint32_t number() const noexcept override { return number_.load(std::memory_order_relaxed); }
  void Start() override { completions_.Attach(started_as_ = number(), *this); }
  void Stop() override { completions_.Detach(started_as_, *this); }
  size_t PostSends(std::span<const SendRequest> requests) noexcept override {
    return Post(requests, {});
  }
  size_t PostReceives(std::span<const ReceiveRequest> requests) noexcept override {
    return Post(requests, {});
  }
  bool PostScattered(const SendRequest& request,
                     std::span<const Segment> segments) noexcept override;
  bool PostScattered(const ReceiveRequest& request,
                     std::span<const Segment> segments) noexcept override;
  absl::Status Connect(const Connection& connection) override;
  absl::Status Reset() override;

  // False if `wc` is for work that a Reset has discarded.
  bool Translate(const ibv_wc& wc, Completion& completion) noexcept;
  // EFA does not promise the order of receives. True if `wc` has overtaken one, and is kept for
  // now.
  bool Hold(const ibv_wc& wc) noexcept { return !early_.empty() && HoldIfEarly(wc); }
  // The one that was kept and whose turn it is, if any.
  std::optional<ibv_wc> TakeHeld() noexcept;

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

  absl::Status Make(ibv_context& context) override;
  void Drop() override;
  bool is_remade_at_reopening() const override { return false; }
  bool exists() const noexcept { return !adapter_.away() && qp_ != nullptr; }
  // Unless `scattered` is empty, it is the memory of the only request.
  size_t Post(std::span<const SendRequest> requests, std::span<ibv_sge> scattered) noexcept;
  size_t Post(std::span<const ReceiveRequest> requests, std::span<ibv_sge> scattered) noexcept;
  template <typename Request>
  bool PostSegments(const Request& request, std::span<const Segment> segments) noexcept;
  bool HoldIfEarly(const ibv_wc& wc) noexcept;
  absl::Status CreateQp(ibv_pd& pd);
  absl::Status MoveToSending(const Connection& connection);
  absl::Status MakeReady();
  absl::Status Modify(ibv_qp_attr attributes, int mask);

  const VerbsProtectionDomain& domain_;
  const PortId port_;
  const QueuePairOptions options_;
  VerbsCompletionQueue& completions_;
  Ledger sends_;
  Ledger receives_;
  std::vector<ibv_wc> early_;  // By slot of `receives_`; empty where none can be early.
  uint64_t next_receive_ = 0;
  uint32_t max_inline_bytes_ = 0;
  std::vector<uint8_t> headers_;  // On UD, a GRH for each slot of `receives_`.
  Owned<ibv_mr> header_region_;
  Owned<ibv_qp> qp_;
  std::atomic<uint32_t> number_ = 0;
  uint32_t started_as_ = 0;
};

}  // namespace rdmad::device::verbs
