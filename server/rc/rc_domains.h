#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "common/base/status.h"
#include "server/ports/ports.h"
#include "server/runtime/reaper.h"

namespace rdmad::resources {

// Each port's protection domain for RC links. All clients share the links, so their memory must be
// registered there; the engine keeps them apart, and no remote key exists. Any thread but the
// control thread.
class RcDomains {
 public:
  explicit RcDomains(runtime::Reaper& reaper) : reaper_(reaper) {}

  absl::StatusOr<std::shared_ptr<device::ProtectionDomain>> Of(const Port& port) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<device::ProtectionDomain>& domain = domains_[&port];
    if (domain != nullptr) return domain;
    RDMAD_ASSIGN_OR_RETURN(auto made, port.device->CreateProtectionDomain());
    return domain = reaper_.Adopt(std::move(made));
  }

 private:
  runtime::Reaper& reaper_;
  std::mutex mutex_;
  std::map<const Port*, std::shared_ptr<device::ProtectionDomain>> domains_;
};

}  // namespace rdmad::resources
