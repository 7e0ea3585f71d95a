#include "dataplane/device/verbs/domain.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/os/mapping.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/device/verbs/queues.h"

namespace rdmad::device::verbs {
namespace {

class VerbsMemoryRegion final : public MemoryRegion, public Part {
 public:
  VerbsMemoryRegion(Adapter& adapter, const VerbsProtectionDomain& domain,
                    std::span<std::byte> memory, uint32_t key)
      : Part(adapter), domain_(domain), memory_(memory), key_(key) {}
  ~VerbsMemoryRegion() override {
    Leave();
    adapter_.ReturnKey(key_);
  }

  uint32_t key() const noexcept override { return key_; }

 private:
  absl::Status Make(ibv_context& /*context*/) override {
    RDMAD_ASSIGN_OR_RETURN(region_, RegisterMemory(domain_.get(), memory_.data(), memory_.size(),
                                                   adapter_.options().relaxed_ordering));
    adapter_.DeviceKey(key_) = region_->lkey;
    return absl::OkStatus();
  }
  void Drop() override { region_ = nullptr; }

  const VerbsProtectionDomain& domain_;
  const std::span<std::byte> memory_;
  const uint32_t key_;
  Owned<ibv_mr> region_;
};

}  // namespace

absl::Status VerbsProtectionDomain::Make(ibv_context& context) {
  auto [pd, error] = Create(ibv_alloc_pd, &context);
  pd_ = std::move(pd);
  return absl::ErrnoToStatus(error, "cannot make a PD on " + info_.name);
}

absl::StatusOr<std::unique_ptr<MemoryRegion>> VerbsProtectionDomain::Register(
    std::span<std::byte> memory) {
  os::PlaceForDevice(memory, info_.numa_node);
  RDMAD_ASSIGN_OR_RETURN(const uint32_t key, adapter_.TakeKey());
  return adapter_.Add(std::make_unique<VerbsMemoryRegion>(adapter_, *this, memory, key));
}

absl::StatusOr<std::unique_ptr<AddressHandle>> VerbsProtectionDomain::CreateAddressHandle(
    const Route& route) {
  RDMAD_RETURN_IF_ERROR(CheckHasUd(info_));
  return adapter_.Add(std::make_unique<VerbsAddressHandle>(adapter_, *this, route));
}

absl::StatusOr<std::unique_ptr<QueuePair>> VerbsProtectionDomain::CreateQueuePair(
    CompletionQueue& completions, const QueuePairOptions& options) {
  RDMAD_RETURN_IF_ERROR(ValidateQueuePair(info_, options));
  return adapter_.Add(std::make_unique<VerbsQueuePair>(
      adapter_, *this, static_cast<VerbsCompletionQueue&>(completions), options));
}

absl::Status VerbsAddressHandle::Make(ibv_context& context) {
  const std::string what = absl::StrCat("cannot create an address handle for ", ToString(route_));
  RDMAD_ASSIGN_OR_RETURN(ibv_ah_attr attributes,
                         RouteAttributes(context, domain_.port(), route_, what));
  auto [ah, error] = Create(ibv_create_ah, &domain_.get(), &attributes);
  ah_ = std::move(ah);
  return error == 0 ? absl::OkStatus() : RouteError(error, route_, what);
}

}  // namespace rdmad::device::verbs
