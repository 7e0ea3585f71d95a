#pragma once

#include <rdma/fi_domain.h>

#include <mutex>

#include "sdk/core/session.h"
#include "sdk/libfabric/fabric.h"

namespace rdmad::libfabric {

// This host's daemon. One lock guards all the objects of a domain.
class Domain final : public Object<Domain, fid_domain> {
 public:
  using Lock = std::unique_lock<std::mutex>;

  static int Open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context);

  // It is not taken if the application has promised to use one thread at a time.
  Lock Acquire() { return thread_safe_ ? Lock(mutex_) : Lock(); }
  // For a wait, which needs a real one.
  Lock AcquireAlways() { return Lock(mutex_); }
  const std::string& run_directory() const { return run_directory_; }
  uint32_t api_version() const { return fabric_->api_version; }

 private:
  Domain(Fabric& fabric, bool thread_safe, void* context);

  const Fabric::Use fabric_;
  const bool thread_safe_;
  const std::string run_directory_ = core::DefaultRunDirectory();
  std::mutex mutex_;
};

}  // namespace rdmad::libfabric
