#include "dataplane/device/soft/soft_device.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/device/soft/queues.h"
#include "dataplane/device/soft/rc_queue_pair.h"

namespace rdmad::device {
namespace soft {
namespace {

class SoftDevice final : public Device {
 public:
  SoftDevice(LocalAddress local, std::unique_ptr<SendSocketPool> send_sockets,
             std::unique_ptr<RcDialler> dialler, size_t engines)
      : local_(std::move(local)),
        info_{.name = local_.device_name,
              .kind = "soft",
              .driver = "udp",
              .max_address_handles = 1 << 20,
              .max_queue_depth = 1 << 15,
              .max_completion_depth = 1 << 20,
              .max_sends_per_peer = 256,
              .returns_receives = true,
              .has_rc = dialler != nullptr,
              .rc_over_tcp = true},
        send_sockets_(std::move(send_sockets)),
        numbers_(engines),
        group_{.gid = local_.gid},
        dialler_(std::move(dialler)) {}

  const Info& info() const override { return info_; }
  Channel& channel(size_t engine) override { return *group_.channels[engine]; }

  absl::StatusOr<PortState> QueryPort() override {
    RDMAD_ASSIGN_OR_RETURN(PortState state, ReadPort(local_));
    group_.mtu.store(state.mtu, std::memory_order_relaxed);
    return state;
  }

  absl::StatusOr<std::unique_ptr<ProtectionDomain>> CreateProtectionDomain() override;

  absl::StatusOr<std::unique_ptr<CompletionQueue>> CreateCompletionQueue(size_t engine,
                                                                         uint32_t depth,
                                                                         uint64_t cookie) override {
    RDMAD_RETURN_IF_ERROR(ValidateCompletionQueue(info_, group_.channels.size(), engine, depth));
    return std::make_unique<SoftCompletionQueue>(*group_.channels[engine], depth, cookie);
  }

  absl::Status AddChannel(os::Descriptor socket, Counters& counters) {
    return SoftChannel::AddTo(group_, std::move(socket), counters);
  }

 private:
  friend class SoftProtectionDomain;

  const LocalAddress local_;
  const Info info_;
  const std::unique_ptr<SendSocketPool> send_sockets_;
  QpnAllocator numbers_;
  ChannelGroup group_;
  const std::unique_ptr<RcDialler> dialler_;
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
    const LocalAddress& local = device_.local_;
    const auto refuse = [&](const std::string& reason) {
      return absl::InvalidArgumentError(absl::StrCat(local.device_name, " cannot send to ",
                                                     ToIpString(route.destination), ": ", reason));
    };
    if (route.protocol != Protocol::kRoceV2 || !route.global) {
      return refuse("it speaks only RoCE v2, which needs a GRH; use the peer's RoCE v2 address");
    }
    if (route.destination.IsIpv4() != local.gid.IsIpv4()) {
      return refuse("the IP versions differ; open a soft device on an address of the peer's kind");
    }
    return std::make_unique<SoftAddressHandle>(route, local, device_.send_sockets_->Acquire(route));
  }

  absl::StatusOr<std::unique_ptr<QueuePair>> CreateQueuePair(
      CompletionQueue& completions, const QueuePairOptions& options) override {
    RDMAD_RETURN_IF_ERROR(ValidateQueuePair(device_.info_, options));
    auto& queue = static_cast<SoftCompletionQueue&>(completions);
    const std::optional<uint32_t> number = device_.numbers_.Allocate(queue.channel().engine());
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
                                                       LinkMode mode) {
  RDMAD_ASSIGN_OR_RETURN(const soft::LocalAddress local, soft::FindLocalAddress(where));
  RDMAD_ASSIGN_OR_RETURN(auto sockets, soft::OpenReceiveSockets(local, counters.size()));
  RDMAD_ASSIGN_OR_RETURN(auto send_sockets, soft::SendSocketPool::Open(local));
  std::unique_ptr<soft::RcDialler> dialler;
  if (mode != LinkMode::kUd) {
    // Without it, large messages take UDP, and `rdmactl devices` shows the link as UD alone.
    if (auto started = soft::RcDialler::Start(local, *counters.front()); started.ok())
      dialler = *std::move(started);
  }
  auto device = std::make_unique<soft::SoftDevice>(local, std::move(send_sockets),
                                                   std::move(dialler), counters.size());
  for (size_t engine = 0; engine < counters.size(); ++engine) {
    RDMAD_RETURN_IF_ERROR(device->AddChannel(std::move(sockets[engine]), *counters[engine]));
  }
  RDMAD_RETURN_IF_ERROR(device->QueryPort().status());
  return device;
}

}  // namespace rdmad::device
