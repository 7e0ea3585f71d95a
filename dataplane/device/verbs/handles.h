// Owners of libibverbs objects, and the one place where its errors become a Status.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace rdmad::device::verbs {

// With children destroyed first, these fail only on a removed device, whose objects the kernel has
// already freed.
struct Deleter {
  void operator()(ibv_context* context) const noexcept { ibv_close_device(context); }
  void operator()(ibv_comp_channel* channel) const noexcept { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_pd* pd) const noexcept { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* mr) const noexcept { ibv_dereg_mr(mr); }
  void operator()(ibv_cq* cq) const noexcept { ibv_destroy_cq(cq); }
  void operator()(ibv_qp* qp) const noexcept { ibv_destroy_qp(qp); }
  void operator()(ibv_ah* ah) const noexcept { ibv_destroy_ah(ah); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Deleter>;

template <typename Object>
struct Created {
  Owned<Object> object;
  int error;  // An errno; 0 exactly if there is an object.
};

// Makes a call that returns null on failure. Some providers then leave errno unset.
template <typename Object, typename... Parameters, typename... Arguments>
Created<Object> Create(Object* (*call)(Parameters...), Arguments... arguments) {
  errno = 0;
  Object* object = call(arguments...);
  if (object != nullptr) return {Owned<Object>(object), 0};
  return {nullptr, errno != 0 ? errno : EIO};
}

// For a failed call that pins memory: `bytes` of it, or 0 if only the provider knows how much.
absl::Status PinningError(int error, const std::string& what, size_t bytes = 0);

absl::Status MakeNonBlocking(int descriptor);

// For local access only.
absl::StatusOr<Owned<ibv_mr>> RegisterMemory(ibv_pd& pd, void* data, size_t bytes,
                                             bool relaxed_ordering = false);

}  // namespace rdmad::device::verbs
