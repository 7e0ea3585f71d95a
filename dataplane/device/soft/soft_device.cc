#include "dataplane/device/soft/soft_device.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/kernel_routes.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/device/soft/bindings.h"
#include "dataplane/device/soft/queues.h"
#include "dataplane/device/soft/rc_queue_pair.h"

namespace rdmad::device {
namespace soft {
namespace {

class SoftDevice final : public Device {
 public:
  SoftDevice(Location location, const Options& options, std::shared_ptr<const RouteTable> routes,
             std::unique_ptr<RcDialler> dialler, size_t engines)
      : location_(std::move(location)),
        options_(options),
        info_{.name = location_.device_name,
              .kind = "soft",
              .driver = "udp",
              .max_address_handles = 1 << 20,
              .max_queue_depth = 1 << 15,
              .max_completion_depth = 1 << 20,
              .max_sends_per_peer = 256,
              .returns_receives = true,
              .rc_over_tcp = true,
              .max_segments = SoftRcQueuePair::kMaxSegments},
        routes_(std::move(routes)),
        numbers_(engines),
        group_{.pkey = options.pkey.value_or(kDefaultPkey)},
        dialler_(std::move(dialler)) {}

  absl::Status Start(const EngineCounters& counters) {
    for (Counters* each : counters) RDMAD_RETURN_IF_ERROR(SoftChannel::AddTo(group_, *each));
    RDMAD_RETURN_IF_ERROR(QueryPort().status());
    for (const auto& channel : group_.channels) channel->AdoptSockets();
    // Without it, large messages take UDP, and `rdmactl devices` shows the link as UD alone.
    info_.has_rc = bindings_.listens();
    return absl::OkStatus();
  }

  const Info& info() const override { return info_; }
  Channel& channel(size_t engine) override { return *group_.channels[engine]; }

  absl::StatusOr<PortState> QueryPort() override {
    RDMAD_ASSIGN_OR_RETURN(PortState state, ReadPort(location_));
    RDMAD_RETURN_IF_ERROR(ApplyOptions(options_, state.gids));
    RDMAD_RETURN_IF_ERROR(bindings_.Follow(state.gids));
    state.gids.routes = routes_;
    state.pkey = group_.pkey;
    group_.mtu.store(state.mtu, std::memory_order_relaxed);
    return state;
  }

  void TakeOver() override { bindings_.TakeOver(); }

  absl::StatusOr<std::unique_ptr<ProtectionDomain>> CreateProtectionDomain() override;

  absl::StatusOr<std::unique_ptr<CompletionQueue>> CreateCompletionQueue(size_t engine,
                                                                         uint32_t depth,
                                                                         uint64_t cookie) override {
    RDMAD_RETURN_IF_ERROR(ValidateCompletionQueue(info_, group_.channels.size(), engine, depth));
    return std::make_unique<SoftCompletionQueue>(*group_.channels[engine], depth, cookie);
  }

 private:
  friend class SoftProtectionDomain;

  const Location location_;
  const Options options_;
  Info info_;
  const std::shared_ptr<const RouteTable> routes_;
  QpnAllocator numbers_;
  ChannelGroup group_;
  const std::unique_ptr<RcDialler> dialler_;
  Bindings bindings_{group_, dialler_.get()};
};

// The engine has checked every buffer, and the CPU does the copying: nothing needs a key or a pin.
class SoftMemoryRegion final : public MemoryRegion {
 public:
  uint32_t key() const noexcept override { return 0; }
};

class SoftProtectionDomain final : public ProtectionDomain {
 public:
  explicit SoftProtectionDomain(SoftDevice& device) : device_(device) {}

  absl::StatusOr<std::unique_ptr<MemoryRegion>> Register(std::span<std::byte> /*memory*/) override {
    return std::make_unique<SoftMemoryRegion>();
  }

  absl::StatusOr<std::unique_ptr<AddressHandle>> CreateAddressHandle(const Route& route) override {
    const auto refuse = [&](const std::string& reason) {
      return absl::InvalidArgumentError(absl::StrCat(device_.info_.name, " cannot send to ",
                                                     ToIpString(route.destination), ": ", reason));
    };
    if (route.protocol != Protocol::kRoceV2 || !route.global) {
      return refuse("it speaks only RoCE v2, which needs a GRH; use the peer's RoCE v2 address");
    }
    if (route.destination.IsIpv4() != route.source.IsIpv4()) {
      return refuse("the IP versions differ; open a soft device on an address of the peer's kind");
    }
    RDMAD_RETURN_IF_ERROR(CheckRouted({.routes = device_.routes_}, route));
    return device_.bindings_.CreateAddressHandle(route);
  }

  absl::StatusOr<std::unique_ptr<QueuePair>> CreateQueuePair(
      CompletionQueue& completions, const QueuePairOptions& options) override {
    RDMAD_RETURN_IF_ERROR(ValidateQueuePair(device_.info_, options));
    auto& queue = static_cast<SoftCompletionQueue&>(completions);
    const std::optional<uint32_t> number =
        device_.numbers_.Allocate(queue.channel().engine(), options.wished_number);
    if (!number) {
      return absl::ResourceExhaustedError(
          absl::StrCat(device_.info_.name, " has no free QPN; delete some queue pairs"));
    }
    if (options.reliable)
      return std::make_unique<SoftRcQueuePair>(queue, options, *device_.dialler_, device_.numbers_,
                                               *number);
    return std::make_unique<SoftQueuePair>(queue, options, device_.numbers_, *number);
  }

 private:
  SoftDevice& device_;
};

absl::StatusOr<std::unique_ptr<ProtectionDomain>> SoftDevice::CreateProtectionDomain() {
  return std::make_unique<SoftProtectionDomain>(*this);
}

}  // namespace
}  // namespace soft

absl::StatusOr<std::unique_ptr<Device>> OpenSoftDevice(const std::string& where,
                                                       const EngineCounters& counters,
                                                       const Options& options) {
  RDMAD_ASSIGN_OR_RETURN(const soft::Location location, soft::FindLocation(where));
  RDMAD_ASSIGN_OR_RETURN(auto routes, KernelRoutes::Open());
  std::unique_ptr<soft::RcDialler> dialler;
  if (options.link != LinkMode::kUd) {
    RDMAD_ASSIGN_OR_RETURN(dialler, soft::RcDialler::Start(*counters.front()));
  }
  auto device = std::make_unique<soft::SoftDevice>(location, options, std::move(routes),
                                                   std::move(dialler), counters.size());
  RDMAD_RETURN_IF_ERROR(device->Start(counters));
  return device;
}

}  // namespace rdmad::device
