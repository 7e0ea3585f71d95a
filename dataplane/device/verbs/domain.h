// Protection domains, and the parts of one that hold no queue.
#pragma once

#include "dataplane/device/device.h"
#include "dataplane/device/verbs/adapter.h"
#include "dataplane/device/verbs/routes.h"

namespace rdmad::device::verbs {

class VerbsProtectionDomain final : public ProtectionDomain, public Part {
 public:
  VerbsProtectionDomain(Adapter& adapter, const Info& info, PortId port)
      : Part(adapter), info_(info), port_(port) {}
  ~VerbsProtectionDomain() override { Leave(); }

  absl::StatusOr<std::unique_ptr<MemoryRegion>> Register(std::span<std::byte> memory) override;
  absl::StatusOr<std::unique_ptr<AddressHandle>> CreateAddressHandle(const Route& route) override;
  absl::StatusOr<std::unique_ptr<QueuePair>> CreateQueuePair(
      CompletionQueue& completions, const QueuePairOptions& options) override;

  ibv_pd& get() const { return *pd_; }
  PortId port() const { return port_; }

 private:
  absl::Status Make(ibv_context& context) override;
  void Drop() override { pd_ = nullptr; }

  const Info& info_;
  const PortId port_;
  Owned<ibv_pd> pd_;
};

class VerbsAddressHandle final : public AddressHandle, public Part {
 public:
  VerbsAddressHandle(Adapter& adapter, const VerbsProtectionDomain& domain, const Route& route)
      : Part(adapter), domain_(domain), route_(route) {}
  ~VerbsAddressHandle() override { Leave(); }

  ibv_ah* get() const noexcept { return ah_.get(); }  // Null once its adapter has been released.

 private:
  absl::Status Make(ibv_context& context) override;
  void Drop() override { ah_ = nullptr; }
  bool is_remade_at_reopening() const override { return false; }

  Owned<ibv_ah> ah_;
  const VerbsProtectionDomain& domain_;
  const Route& route_;  // Only until it has been made.
};

}  // namespace rdmad::device::verbs
