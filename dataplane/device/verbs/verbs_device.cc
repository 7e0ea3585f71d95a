#include "dataplane/device/verbs/verbs_device.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "dataplane/base/status.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/device/verbs/discovery.h"
#include "dataplane/device/verbs/port_state.h"
#include "dataplane/device/verbs/queues.h"

namespace rdmad::device {
namespace verbs {
namespace {

constexpr uint32_t kSendsPerPeer = 256;
// On Soft-RoCE, a long run of sends to a dead neighbour stalls the whole queue pair for seconds.
constexpr uint32_t kSoftRoceSendsPerPeer = 32;

absl::Status MakeNonBlocking(int descriptor) {
  if (fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot make a verbs descriptor non-blocking");
}

class VerbsMemoryRegion final : public MemoryRegion {
 public:
  explicit VerbsMemoryRegion(Owned<ibv_mr> region) : region_(std::move(region)) {}
  uint32_t key() const noexcept override { return region_->lkey; }

 private:
  const Owned<ibv_mr> region_;
};

class VerbsProtectionDomain final : public ProtectionDomain {
 public:
  VerbsProtectionDomain(const Info& info, PortId port, Owned<ibv_pd> pd)
      : info_(info), port_(port), pd_(std::move(pd)) {}

  absl::StatusOr<std::unique_ptr<MemoryRegion>> Register(std::span<std::byte> memory) override {
    RDMAD_ASSIGN_OR_RETURN(auto region, RegisterMemory(*pd_, memory.data(), memory.size()));
    return std::make_unique<VerbsMemoryRegion>(std::move(region));
  }

  absl::StatusOr<std::unique_ptr<AddressHandle>> CreateAddressHandle(const Route& route) override {
    const std::string what = absl::StrCat("cannot create an address handle for ", ToString(route));
    RDMAD_RETURN_IF_ERROR(CheckHasUd(info_));
    RDMAD_ASSIGN_OR_RETURN(ibv_ah_attr attributes,
                           RouteAttributes(*pd_->context, port_, route, what));
    auto [ah, error] = Create(ibv_create_ah, pd_.get(), &attributes);
    if (error == 0) return std::make_unique<VerbsAddressHandle>(std::move(ah));
    return RouteError(error, route, what);
  }

  absl::StatusOr<std::unique_ptr<QueuePair>> CreateQueuePair(
      CompletionQueue& completions, const QueuePairOptions& options) override {
    RDMAD_RETURN_IF_ERROR(ValidateQueuePair(info_, options));
    return VerbsQueuePair::Open(*pd_, port_, static_cast<VerbsCompletionQueue&>(completions),
                                options);
  }

 private:
  const Info& info_;
  const PortId port_;
  const Owned<ibv_pd> pd_;
};

class VerbsDevice final : public Device {
 public:
  VerbsDevice(Owned<ibv_context> context, Info info, LinkLayer link_layer)
      : context_(std::move(context)),
        info_(std::move(info)),
        port_{static_cast<uint8_t>(info_.port), link_layer} {}

  absl::Status AddChannel() {
    auto [channel, error] = Create(ibv_create_comp_channel, context_.get());
    if (error != 0) {
      return absl::ErrnoToStatus(error, "cannot make a completion channel on " + info_.name);
    }
    RDMAD_RETURN_IF_ERROR(MakeNonBlocking(channel->fd));
    channels_.push_back(std::make_unique<VerbsChannel>(std::move(channel)));
    return absl::OkStatus();
  }

  const Info& info() const override { return info_; }
  Channel& channel(size_t engine) override { return *channels_[engine]; }
  int event_descriptor() const override { return context_->async_fd; }

  absl::StatusOr<PortState> QueryPort() override {
    DrainEvents();
    if (failed_ || IsBeingRemoved(info_.name)) return RemovedError(info_.name);
    return ReadPortState(*context_, info_.port);
  }

  absl::StatusOr<std::unique_ptr<ProtectionDomain>> CreateProtectionDomain() override {
    auto [pd, error] = Create(ibv_alloc_pd, context_.get());
    if (error != 0) return absl::ErrnoToStatus(error, "cannot make a PD on " + info_.name);
    return std::make_unique<VerbsProtectionDomain>(info_, port_, std::move(pd));
  }

  absl::StatusOr<std::unique_ptr<CompletionQueue>> CreateCompletionQueue(size_t engine,
                                                                         uint32_t depth,
                                                                         uint64_t cookie) override {
    RDMAD_RETURN_IF_ERROR(ValidateCompletionQueue(info_, channels_.size(), engine, depth));
    return VerbsCompletionQueue::Open(*channels_[engine], engine, depth, cookie);
  }

 private:
  // Port events need no handling of their own, since the whole port is read afresh. A queue pair's
  // error reaches its engine as flushed work.
  void DrainEvents() {
    ibv_async_event event;
    while (ibv_get_async_event(context_.get(), &event) == 0) {
      if (event.event_type == IBV_EVENT_CQ_ERR) VerbsCompletionQueue::Of(*event.element.cq).Break();
      if (event.event_type == IBV_EVENT_DEVICE_FATAL) failed_ = true;
      ibv_ack_async_event(&event);
    }
  }

  const Owned<ibv_context> context_;
  const Info info_;
  const PortId port_;
  std::vector<std::unique_ptr<VerbsChannel>> channels_;
  std::atomic<bool> failed_{false};
};

absl::StatusOr<Info> ReadInfo(ibv_context& context, const std::string& name, uint32_t port) {
  ibv_device_attr limits{};
  if (const int error = ibv_query_device(&context, &limits); error != 0) {
    return absl::ErrnoToStatus(std::abs(error), "cannot read the limits of " + name);
  }
  const std::string driver = AdapterDriver(name);
  const bool hardware = !driver.empty();
  return Info{.name = name,
              .port = port,
              .kind = "verbs",
              .driver = hardware ? driver : "rxe",  // The only one for RoCE in software.
              .hardware = hardware,
              .numa_node = NumaNode(name),
              .max_address_handles = static_cast<uint32_t>(limits.max_ah),
              .max_queue_depth = static_cast<uint32_t>(limits.max_qp_wr),
              .max_completion_depth = static_cast<uint32_t>(limits.max_cqe),
              .max_sends_per_peer = hardware ? kSendsPerPeer : kSoftRoceSendsPerPeer,
              .unordered_sends = IsEfa(context),
              .hides_senders = IsEfa(context)};
}

}  // namespace
}  // namespace verbs

absl::StatusOr<std::unique_ptr<Device>> OpenVerbsDevice(const std::string& name, uint32_t port,
                                                        const EngineCounters& counters,
                                                        LinkMode mode) {
  RDMAD_ASSIGN_OR_RETURN(auto context, verbs::OpenContext(name, port));
  RDMAD_RETURN_IF_ERROR(verbs::MakeNonBlocking(context->async_fd));
  RDMAD_ASSIGN_OR_RETURN(Info info, verbs::ReadInfo(*context, name, port));
  if (mode != LinkMode::kUd) {
    RDMAD_ASSIGN_OR_RETURN(info.has_rc, verbs::Offers(*context, IBV_QPT_RC));
  }
  info.has_ud = false;
  if (mode != LinkMode::kRc) {
    RDMAD_ASSIGN_OR_RETURN(info.has_ud, verbs::Offers(*context, IBV_QPT_UD));
  }
  if (!info.has_ud && !info.has_rc) {
    return absl::UnimplementedError(absl::StrCat(name, " offers no ",
                                                 mode == LinkMode::kRc ? "RC" : "UD",
                                                 " queue pairs to user space; leave --link out"));
  }
  RDMAD_ASSIGN_OR_RETURN(const PortState state, verbs::ReadPortState(*context, port));
  auto device = std::make_unique<verbs::VerbsDevice>(std::move(context), std::move(info),
                                                     state.gids.link_layer);
  for (size_t engine = 0; engine < counters.size(); ++engine) {
    RDMAD_RETURN_IF_ERROR(device->AddChannel());
  }
  return device;
}

}  // namespace rdmad::device
