#include "dataplane/device/verbs/verbs_device.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/kernel_routes.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/device/verbs/discovery.h"
#include "dataplane/device/verbs/neighbours.h"
#include "dataplane/device/verbs/port_state.h"
#include "dataplane/device/verbs/queues.h"
#include "dataplane/device/verbs/quirks.h"

namespace rdmad::device {
namespace verbs {
namespace {

constexpr uint32_t kSendsPerPeer = 256;
// On Soft-RoCE, a long run of sends to a dead neighbour stalls the whole queue pair for seconds.
constexpr uint32_t kSoftRoceSendsPerPeer = 32;

class VerbsDevice final : public Device {
 public:
  VerbsDevice(Owned<ibv_context> context, Info info, const Options& options, LinkLayer link_layer,
              Neighbours neighbours)
      : adapter_(std::move(context), options),
        info_(std::move(info)),
        port_{static_cast<uint8_t>(info_.port), link_layer},
        neighbours_(std::move(neighbours)) {}

  absl::Status Start(size_t engines, bool routed) {
    if (routed) {
      RDMAD_ASSIGN_OR_RETURN(routes_, KernelRoutes::Open());
    }
    RDMAD_RETURN_IF_ERROR(
        adapter_.With([&](ibv_context& context) { return WatchEvents(context); }));
    while (channels_.size() < engines) {
      RDMAD_ASSIGN_OR_RETURN(auto channel, adapter_.Add(std::make_unique<VerbsChannel>(adapter_)));
      channels_.push_back(std::move(channel));
    }
    return QueryPort().status();
  }

  const Info& info() const override { return info_; }
  Channel& channel(size_t engine) override { return *channels_[engine]; }
  int event_descriptor() const override { return events_.get(); }

  absl::StatusOr<PortState> QueryPort() override {
    PortState state;
    RDMAD_RETURN_IF_ERROR(adapter_.With([&](ibv_context& context) -> absl::Status {
      DrainEvents(context);
      if (adapter_.broken() || IsBeingRemoved(info_.name)) return RemovedError(info_.name);
      RDMAD_ASSIGN_OR_RETURN(state, ReadPortState(context, info_.port, adapter_.options()));
      return absl::OkStatus();
    }));
    adapter_.set_pkey_index(state.pkey_index);
    state.gids.routes = routes_;
    return state;
  }

  bool Suspend() override {
    adapter_.Suspend();
    return true;
  }
  void Release() override { adapter_.Release(); }
  absl::Status Reopen() override {
    // Opening one that is on its way out would only hold that up.
    if (IsBeingRemoved(info_.name)) return RemovedError(info_.name);
    RDMAD_ASSIGN_OR_RETURN(auto context, OpenContext(info_.name, info_.port));
    RDMAD_RETURN_IF_ERROR(WatchEvents(*context));
    return adapter_.Reopen(std::move(context));
  }
  std::vector<Gid> TakeMovedNeighbours() override {
    std::vector<Gid> moved = neighbours_.TakeMoved();
    return port_.link_layer == LinkLayer::kEthernet ? moved : std::vector<Gid>();
  }

  absl::StatusOr<std::unique_ptr<ProtectionDomain>> CreateProtectionDomain() override {
    return adapter_.Add(std::make_unique<VerbsProtectionDomain>(adapter_, info_, port_));
  }

  absl::StatusOr<std::unique_ptr<CompletionQueue>> CreateCompletionQueue(size_t engine,
                                                                         uint32_t depth,
                                                                         uint64_t cookie) override {
    RDMAD_RETURN_IF_ERROR(ValidateCompletionQueue(info_, channels_.size(), engine, depth));
    return adapter_.Add(std::make_unique<VerbsCompletionQueue>(adapter_, *channels_[engine], engine,
                                                               depth, cookie));
  }

 private:
  absl::Status WatchEvents(const ibv_context& context) {
    RDMAD_RETURN_IF_ERROR(MakeNonBlocking(context.async_fd));
    epoll_event readable{.events = EPOLLIN};
    if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, context.async_fd, &readable) == 0)
      return absl::OkStatus();
    return absl::ErrnoToStatus(errno, "cannot watch the events of " + info_.name);
  }

  // Port events need no handling of their own, since the whole port is read afresh. A queue pair's
  // error reaches its engine as flushed work.
  void DrainEvents(ibv_context& context) {
    ibv_async_event event;
    while (ibv_get_async_event(&context, &event) == 0) {
      if (event.event_type == IBV_EVENT_CQ_ERR || event.event_type == IBV_EVENT_DEVICE_FATAL) {
        adapter_.MarkBroken();
      }
      ibv_ack_async_event(&event);
    }
  }

  Adapter adapter_;
  const Info info_;
  const PortId port_;
  Neighbours neighbours_;
  std::shared_ptr<const RouteTable> routes_;
  const os::Descriptor events_{epoll_create1(EPOLL_CLOEXEC)};  // It outlasts each context's own.
  std::vector<std::unique_ptr<VerbsChannel>> channels_;
};

absl::StatusOr<Info> ReadInfo(ibv_context& context, const std::string& name, uint32_t port) {
  ibv_device_attr limits{};
  if (const int error = ibv_query_device(&context, &limits); error != 0) {
    return absl::ErrnoToStatus(std::abs(error), "cannot read the limits of " + name);
  }
  const std::string driver = AdapterDriver(name);
  const bool hardware = !driver.empty();
  return Info{
      .name = name,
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
      .hides_senders = IsEfa(context),
      .garbles_qpn_top = limits.vendor_id == kBroadcom,
      .max_segments = std::clamp<uint32_t>(limits.max_sge, 1, VerbsQueuePair::kMaxSegments)};
}

}  // namespace
}  // namespace verbs

absl::StatusOr<std::unique_ptr<Device>> OpenVerbsDevice(const std::string& name, uint32_t port,
                                                        const EngineCounters& counters,
                                                        const Options& options) {
  const LinkMode mode = options.link;
  RDMAD_ASSIGN_OR_RETURN(auto context, verbs::OpenContext(name, port));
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
  RDMAD_ASSIGN_OR_RETURN(verbs::Neighbours neighbours, verbs::Neighbours::Open());
  const bool routed = state.gids.link_layer == LinkLayer::kEthernet && !verbs::IsEfa(*context);
  auto device = std::make_unique<verbs::VerbsDevice>(std::move(context), std::move(info), options,
                                                     state.gids.link_layer, std::move(neighbours));
  RDMAD_RETURN_IF_ERROR(device->Start(counters.size(), routed));
  return device;
}

}  // namespace rdmad::device
