#include "dataplane/device/verbs/queues.h"

#include <endian.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/grh.h"
#include "dataplane/device/verbs/discovery.h"
#include "dataplane/device/verbs/port_state.h"

namespace rdmad::device::verbs {
namespace {

constexpr uint64_t kReceiveBit = uint64_t{1} << 63;

static_assert(kSuccess == IBV_WC_SUCCESS && kLocalLengthError == IBV_WC_LOC_LEN_ERR &&
              kLocalOperationError == IBV_WC_LOC_QP_OP_ERR &&
              kLocalProtectionError == IBV_WC_LOC_PROT_ERR && kFlushed == IBV_WC_WR_FLUSH_ERR &&
              kGeneralError == IBV_WC_GENERAL_ERR);

// A chain stops at `refused`. Soft-RoCE can also fail with none named, having queued them all.
template <typename Request>
size_t CountAccepted(int error, const Request* first, const Request* refused, size_t count) {
  return error != 0 && refused != nullptr ? refused - first : count;
}

}  // namespace

absl::Status VerbsChannel::Make(ibv_context& context) {
  auto [channel, error] = Create(ibv_create_comp_channel, &context);
  if (error != 0) {
    return absl::ErrnoToStatus(error, "cannot make a completion channel on " + adapter_.name());
  }
  channel_ = std::move(channel);
  return MakeNonBlocking(channel_->fd);
}

void VerbsChannel::Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept {
  for (size_t i = 0; readable && !adapter_.away() && i < kMaxBurst; ++i) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_.get(), &cq, &context) != 0) return;
    // Destroying a queue waits for its events to be acknowledged, so it is alive until then.
    const uint64_t cookie = static_cast<VerbsCompletionQueue*>(context)->cookie();
    ibv_ack_cq_events(cq, 1);
    wake(cookie);
  }
}

absl::Status VerbsCompletionQueue::Make(ibv_context& context) {
  const int vector = static_cast<int>(engine_) % std::max(context.num_comp_vectors, 1);
  auto [cq, error] = Create(ibv_create_cq, &context, depth_, this, &channel_.get(), vector);
  cq_ = std::move(cq);
  if (error == 0) return absl::OkStatus();
  return PinningError(error, absl::StrCat("cannot make a completion queue of depth ", depth_,
                                          " on ", adapter_.name()));
}

int VerbsCompletionQueue::Poll(std::span<Completion> completions) noexcept {
  if (adapter_.away()) return 0;
  std::array<ibv_wc, kMaxBurst> entries;
  const int limit = static_cast<int>(std::min(completions.size(), kMaxBurst));
  int filled = 0;
  // Goes round again only after skipping stale entries, so that a short count still means empty.
  while (filled < limit) {
    const int wanted = limit - filled;
    const int count = ibv_poll_cq(cq_.get(), wanted, entries.data());
    if (count < 0 || count > wanted) [[unlikely]] {  // One provider returns a positive errno.
      // EFA fails once for each entry that a destroyed queue pair has left behind.
      if (++failed_polls_ <= depth_) continue;
      adapter_.MarkBroken();
      break;
    }
    failed_polls_ = 0;
    for (const ibv_wc& wc : std::span(entries).first(count)) {
      VerbsQueuePair* queue_pair = Find(wc.qp_num);
      if (queue_pair == nullptr) continue;
      if (queue_pair->Hold(wc)) [[unlikely]] {
        holding_ = true;
      } else if (queue_pair->Translate(wc, completions[filled])) {
        ++filled;
      }
    }
    if (count < wanted) break;
  }
  return holding_ ? filled + TakeHeld(completions.first(limit).subspan(filled)) : filled;
}

int VerbsCompletionQueue::TakeHeld(std::span<Completion> completions) noexcept {
  size_t filled = 0;
  for (const auto& [qpn, queue_pair] : queue_pairs_) {
    while (filled < completions.size()) {
      const std::optional<ibv_wc> wc = queue_pair->TakeHeld();
      if (!wc) break;
      if (queue_pair->Translate(*wc, completions[filled])) ++filled;
    }
  }
  return static_cast<int>(filled);
}

bool VerbsCompletionQueue::Arm() noexcept {
  if (!adapter_.away() && ibv_req_notify_cq(cq_.get(), 0) != 0) adapter_.MarkBroken();
  return true;
}

void VerbsCompletionQueue::Attach(uint32_t qpn, VerbsQueuePair& queue_pair) {
  queue_pairs_[qpn] = &queue_pair;
  last_used_ = {};
}

void VerbsCompletionQueue::Detach(uint32_t qpn, const VerbsQueuePair& queue_pair) {
  // After a reopening, the number may be another's already.
  if (Find(qpn) == &queue_pair) queue_pairs_.erase(qpn);
  last_used_ = {};
}

VerbsQueuePair* VerbsCompletionQueue::Find(uint32_t qpn) noexcept {
  if (last_used_.first != qpn) {
    const auto found = queue_pairs_.find(qpn);
    last_used_ = {qpn, found != queue_pairs_.end() ? found->second : nullptr};
  }
  return last_used_.second;
}

VerbsQueuePair::Ledger::Ledger(uint32_t depth) : ids(std::bit_ceil(depth)) {}

VerbsQueuePair::VerbsQueuePair(Adapter& adapter, const VerbsProtectionDomain& domain,
                               VerbsCompletionQueue& completions, const QueuePairOptions& options)
    : Part(adapter),
      domain_(domain),
      port_(domain.port()),
      options_(options),
      completions_(completions),
      sends_(options.send_depth),
      receives_(options.receive_depth),
      headers_(options.reliable ? 0 : receives_.ids.size() * kGrhBytes) {}

absl::Status VerbsQueuePair::Make(ibv_context& context) {
  if (IsEfa(context) && early_.empty()) early_.resize(receives_.ids.size());
  RDMAD_RETURN_IF_ERROR(CreateQp(domain_.get()));
  if (options_.reliable) return absl::OkStatus();
  RDMAD_ASSIGN_OR_RETURN(header_region_,
                         RegisterMemory(domain_.get(), headers_.data(), headers_.size()));
  return MakeReady();
}

void VerbsQueuePair::Drop() {
  qp_ = nullptr;
  header_region_ = nullptr;
}

absl::Status VerbsQueuePair::CreateQp(ibv_pd& pd) {
  int last_error = 0;
  // No attribute gives the limit on inline data, and more of it widens every slot of the queue.
  for (const uint32_t inline_bytes : {128, 64, 32, 0}) {
    ibv_qp_init_attr attributes{.send_cq = completions_.get(),
                                .recv_cq = completions_.get(),
                                .cap = {.max_send_wr = options_.send_depth,
                                        .max_recv_wr = options_.receive_depth,
                                        .max_send_sge = options_.segments,
                                        .max_recv_sge = options_.reliable ? options_.segments : 2U,
                                        .max_inline_data = inline_bytes},
                                .qp_type = options_.reliable ? IBV_QPT_RC : IBV_QPT_UD};
    auto [qp, error] = Create(ibv_create_qp, &pd, &attributes);
    if (error == 0) {
      qp_ = std::move(qp);
      number_.store(qp_->qp_num, std::memory_order_relaxed);
      max_inline_bytes_ = attributes.cap.max_inline_data;
      return absl::OkStatus();
    }
    last_error = error;
  }
  return PinningError(last_error, absl::StrCat("cannot make a queue pair of depths ",
                                               options_.send_depth, " and ", options_.receive_depth,
                                               " on ", ibv_get_device_name(pd.context->device)));
}

absl::Status VerbsQueuePair::MakeReady() {
  RDMAD_RETURN_IF_ERROR(Modify({.qp_state = IBV_QPS_INIT,
                                .qkey = options_.qkey,
                                .pkey_index = adapter_.pkey_index(),
                                .port_num = port_.number},
                               IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
  RDMAD_RETURN_IF_ERROR(Modify({.qp_state = IBV_QPS_RTR}, 0));
  return Modify({.qp_state = IBV_QPS_RTS, .sq_psn = 0}, IBV_QP_SQ_PSN);
}

absl::Status VerbsQueuePair::Connect(const Connection& connection) {
  return adapter_.With([&](ibv_context&) {
    return qp_ != nullptr ? MoveToSending(connection) : RemovedError(adapter_.name());
  });
}

absl::Status VerbsQueuePair::MoveToSending(const Connection& connection) {
  const std::string what = absl::StrCat("cannot connect to ", ToString(connection.route));
  RDMAD_ASSIGN_OR_RETURN(const ibv_ah_attr route,
                         RouteAttributes(*qp_->context, port_, connection.route, what));
  // With no access flags, the peer can do nothing but fill a posted receive.
  RDMAD_RETURN_IF_ERROR(Modify(
      {.qp_state = IBV_QPS_INIT, .pkey_index = adapter_.pkey_index(), .port_num = port_.number},
      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  constexpr uint8_t kNoReceivePause = 12;  // 0.64 ms.
  ibv_qp_attr ready{.qp_state = IBV_QPS_RTR,
                    .path_mtu = static_cast<ibv_mtu>(std::countr_zero(connection.mtu / 128)),
                    .rq_psn = connection.first_packet,
                    .dest_qp_num = connection.qpn,
                    .ah_attr = route,
                    .max_dest_rd_atomic = 1,
                    .min_rnr_timer = kNoReceivePause};
  const int error =
      ibv_modify_qp(qp_.get(), &ready,
                    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (error != 0) return RouteError(std::abs(error), connection.route, what);
  constexpr uint8_t kAckTimeout = 15;  // 134 ms.
  constexpr uint8_t kRetries = 6;      // Soft-RoCE takes 7 to mean for ever.
  constexpr uint8_t kForEver = 7;
  return Modify({.qp_state = IBV_QPS_RTS,
                 .sq_psn = connection.first_packet,
                 .max_rd_atomic = 1,
                 .timeout = kAckTimeout,
                 .retry_cnt = kRetries,
                 .rnr_retry = kForEver},
                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                    IBV_QP_RNR_RETRY);
}

absl::Status VerbsQueuePair::Modify(ibv_qp_attr attributes, int mask) {
  const int error = ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask);
  if (error == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(
      std::abs(error),
      absl::StrCat("cannot move queue pair ", number(), " of ",
                   ibv_get_device_name(qp_->context->device), " to state ", attributes.qp_state));
}

// From SQE a step straight to RTS would do, but would keep the receives that the caller takes back.
// RESET can be reached from every state and discards everything.
// irdma cannot leave it again, and EFA's provider leaves stale request ids, so those get a new one.
absl::Status VerbsQueuePair::Reset() {
  absl::Status status;
  const auto reset = [&](ibv_context& context) {
    if (qp_ != nullptr && !IsEfa(context) && Modify({.qp_state = IBV_QPS_RESET}, 0).ok() &&
        MakeReady().ok()) {
      return absl::OkStatus();
    }
    Drop();
    absl::Status made = Make(context);
    if (made.ok()) return made;
    Drop();
    // If the whole device has gone, the queue pair waits to be reset once that has been reopened.
    ibv_port_attr port{};
    if (ibv_query_port(&context, port_.number, &port) != 0 || IsBeingRemoved(adapter_.name()))
      adapter_.MarkBroken();
    if (!adapter_.broken()) status = made;
    return made;
  };
  adapter_.With(reset).IgnoreError();
  // Relaxed: whatever tells the engine that it may post again orders these before its posts.
  sends_.first_live_serial.store(sends_.next_serial, std::memory_order_relaxed);
  receives_.first_live_serial.store(receives_.next_serial, std::memory_order_relaxed);
  return status;
}

bool VerbsQueuePair::HoldIfEarly(const ibv_wc& wc) noexcept {
  if ((wc.wr_id & kReceiveBit) == 0) return false;
  const uint64_t serial = wc.wr_id & ~kReceiveBit;
  next_receive_ =
      std::max(next_receive_, receives_.first_live_serial.load(std::memory_order_relaxed));
  if (serial > next_receive_) {
    early_[receives_.Slot(serial)] = wc;
    return true;
  }
  if (serial == next_receive_) ++next_receive_;
  return false;
}

std::optional<ibv_wc> VerbsQueuePair::TakeHeld() noexcept {
  if (early_.empty() ||
      early_[receives_.Slot(next_receive_)].wr_id != (next_receive_ | kReceiveBit))
    return std::nullopt;
  return early_[receives_.Slot(next_receive_++)];
}

template <typename Request>
bool VerbsQueuePair::PostSegments(const Request& request,
                                  std::span<const Segment> segments) noexcept {
  std::array<ibv_sge, kMaxSegments> list;
  const uint32_t key = exists() ? adapter_.DeviceKey(request.key) : 0;
  for (size_t i = 0; i < segments.size(); ++i)
    list[i] = {reinterpret_cast<uintptr_t>(segments[i].data), segments[i].length, key};
  return Post(std::span(&request, 1), std::span(list).first(segments.size())) == 1;
}

bool VerbsQueuePair::PostScattered(const SendRequest& request,
                                   std::span<const Segment> segments) noexcept {
  return PostSegments(request, segments);
}

bool VerbsQueuePair::PostScattered(const ReceiveRequest& request,
                                   std::span<const Segment> segments) noexcept {
  return PostSegments(request, segments);
}

size_t VerbsQueuePair::Post(std::span<const SendRequest> requests,
                            std::span<ibv_sge> scattered) noexcept {
  if (requests.empty() || !exists()) return 0;
  std::array<ibv_send_wr, kMaxBurst> chain;
  std::array<ibv_sge, kMaxBurst> buffers;
  for (size_t i = 0; i < requests.size(); ++i) {
    const SendRequest& request = requests[i];
    const uint64_t serial = sends_.next_serial + i;
    sends_.ids[sends_.Slot(serial)] = request.id;
    buffers[i] = {reinterpret_cast<uintptr_t>(request.data), request.length,
                  adapter_.DeviceKey(request.key)};
    ibv_send_wr& wr = chain[i];
    wr.wr_id = serial;
    wr.next = i + 1 < requests.size() ? &chain[i + 1] : nullptr;
    wr.sg_list = &buffers[i];
    wr.num_sge = request.length != 0 ? 1 : 0;  // Some adapters read a length of 0 as 2 GiB.
    wr.opcode = request.has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    wr.send_flags = request.signalled ? IBV_SEND_SIGNALED : 0;
    if (request.length != 0 && request.length <= max_inline_bytes_) {
      wr.send_flags |= IBV_SEND_INLINE;
    }
    wr.imm_data = htobe32(request.immediate);
    if (options_.reliable) continue;
    wr.wr.ud = {static_cast<const VerbsAddressHandle*>(request.destination)->get(), request.qpn,
                request.qkey};
    if (wr.wr.ud.ah == nullptr) [[unlikely]]
      return PostSends(requests.first(i));
  }
  if (!scattered.empty()) {
    chain[0].sg_list = scattered.data();
    chain[0].num_sge = static_cast<int>(scattered.size());
  }
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(qp_.get(), chain.data(), &refused);
  const size_t accepted = CountAccepted(error, chain.data(), refused, requests.size());
  sends_.next_serial += accepted;
  return accepted;
}

size_t VerbsQueuePair::Post(std::span<const ReceiveRequest> requests,
                            std::span<ibv_sge> scattered) noexcept {
  if (requests.empty() || !exists()) return requests.size();
  std::array<ibv_recv_wr, kMaxBurst> chain;
  std::array<std::array<ibv_sge, 2>, kMaxBurst> buffers;
  for (size_t i = 0; i < requests.size(); ++i) {
    const ReceiveRequest& request = requests[i];
    const uint64_t serial = receives_.next_serial + i;
    const size_t slot = receives_.Slot(serial);
    receives_.ids[slot] = request.id;
    int parts = 0;
    if (!options_.reliable) {
      buffers[i][parts++] = {reinterpret_cast<uintptr_t>(&headers_[slot * kGrhBytes]), kGrhBytes,
                             header_region_->lkey};
    }
    if (request.length != 0) {
      buffers[i][parts++] = {reinterpret_cast<uintptr_t>(request.data), request.length,
                             adapter_.DeviceKey(request.key)};
    }
    chain[i] = {.wr_id = serial | kReceiveBit,
                .next = i + 1 < requests.size() ? &chain[i + 1] : nullptr,
                .sg_list = buffers[i].data(),
                .num_sge = parts};
  }
  if (!scattered.empty()) {
    chain[0].sg_list = scattered.data();
    chain[0].num_sge = static_cast<int>(scattered.size());
  }
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_recv(qp_.get(), chain.data(), &refused);
  const size_t accepted = CountAccepted(error, chain.data(), refused, requests.size());
  receives_.next_serial += accepted;
  return accepted;
}

bool VerbsQueuePair::Translate(const ibv_wc& wc, Completion& completion) noexcept {
  const bool receive = (wc.wr_id & kReceiveBit) != 0;
  const uint64_t serial = wc.wr_id & ~kReceiveBit;
  const Ledger& ledger = receive ? receives_ : sends_;
  if (serial < ledger.first_live_serial.load(std::memory_order_relaxed)) return false;

  const size_t slot = ledger.Slot(serial);
  // Any error may have put the queue pair in SQE or ERR, and asking would be a system call.
  const bool failed = wc.status != IBV_WC_SUCCESS;
  completion = {.id = ledger.ids[slot],
                .vendor_error = failed ? wc.vendor_err : 0,
                .status = static_cast<uint8_t>(wc.status),
                .halted = failed};
  if (failed || !receive) return true;

  completion.has_immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
  completion.immediate = completion.has_immediate ? be32toh(wc.imm_data) : 0;
  if (options_.reliable) {
    completion.length = wc.byte_len;
    return true;
  }
  if (port_.link_layer == LinkLayer::kInfiniBand) {  // On RoCE, providers put other things there.
    completion.service_level = wc.sl;
    completion.source_lid = wc.slid;
  }
  completion.source_qpn = wc.src_qp;
  completion.length = wc.byte_len - std::min<uint32_t>(wc.byte_len, kGrhBytes);
  if ((wc.wc_flags & IBV_WC_GRH) != 0) completion.grh = &headers_[slot * kGrhBytes];
  return true;
}

}  // namespace rdmad::device::verbs
