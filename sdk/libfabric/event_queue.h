#pragma once

#include <poll.h>
#include <rdma/fi_eq.h>

#include "sdk/libfabric/errors.h"
#include "sdk/libfabric/fabric.h"

namespace rdmad::libfabric {

// Programs open one out of habit. It stays empty, since there are no connections and every control
// call finishes before it returns.
class EventQueue final : public Object<EventQueue, fid_eq> {
 public:
  static int Open(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** queue, void* context) {
    const fi_wait_obj wait = attributes->wait_obj;
    if ((attributes->flags & FI_WRITE) != 0 || (wait > FI_WAIT_UNSPEC && wait != FI_WAIT_YIELD))
      return Fail(FI_ENOSYS, "an event queue cannot be written to, and has no wait object");
    *queue = new EventQueue(Fabric::Of(fabric), context);
    return 0;
  }

 private:
  EventQueue(Fabric& fabric, void* context) : Object(FI_CLASS_EQ, context), fabric_(fabric) {
    static fi_ops_eq operations{
        .size = sizeof(fi_ops_eq),
        .read = [](auto...) -> ssize_t { return -FI_EAGAIN; },
        .readerr = [](auto...) -> ssize_t { return -FI_EAGAIN; },
        .write = kUnsupported,
        .sread = [](fid_eq*, uint32_t*, void*, size_t, int timeout_ms, uint64_t) -> ssize_t {
          poll(nullptr, 0, timeout_ms);
          return -FI_EAGAIN;
        },
        .strerror = [](fid_eq*, int number, const void*, char* buffer,
                       size_t size) { return GiveText(fi_strerror(number), buffer, size); }};
    ops = &operations;
  }

  const Fabric::Use fabric_;
};

}  // namespace rdmad::libfabric
