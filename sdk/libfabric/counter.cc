#include "sdk/libfabric/counter.h"

#include <optional>

#include "sdk/libfabric/errors.h"

namespace rdmad::libfabric {

int Counter::Open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter, void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if (attributes->events != FI_CNTR_EVENTS_COMP || attributes->flags != 0)
    return Fail(FI_EINVAL, "a counter counts completions; give FI_CNTR_EVENTS_COMP and no flags");
  std::unique_ptr<Counter> opened(new Counter(Domain::Of(domain), context));
  if (const int failure = opened->OpenWaitObject(attributes->wait_obj)) return failure;
  *counter = opened.release();
  return 0;
}

template <uint64_t Counter::*Field>
uint64_t Counter::Read() {
  Domain::Lock lock = domain().Acquire();
  Poll(lock);
  changed_ = false;
  return this->*Field;
}

template <uint64_t Counter::*Field, bool Adds>
int Counter::Change(uint64_t value) {
  const Domain::Lock lock = domain().AcquireAlways();  // It may be how a waiting thread is woken.
  this->*Field = value + (Adds ? this->*Field : 0);
  OnChanged();
  return 0;
}

Counter::Counter(Domain& domain, void* context) : Object(FI_CLASS_CNTR, context), Waitable(domain) {
  static fi_ops_cntr operations{.size = sizeof(fi_ops_cntr),
                                .read = kSlot<&Counter::Read<&Counter::succeeded_>>,
                                .readerr = kSlot<&Counter::Read<&Counter::failed_>>,
                                .add = kSlot<&Counter::Change<&Counter::succeeded_, true>>,
                                .set = kSlot<&Counter::Change<&Counter::succeeded_, false>>,
                                .wait = kSlot<&Counter::WaitFor>,
                                .adderr = kSlot<&Counter::Change<&Counter::failed_, true>>,
                                .seterr = kSlot<&Counter::Change<&Counter::failed_, false>>};
  ops = &operations;
}

int Counter::WaitFor(uint64_t threshold, int timeout_ms) {
  std::optional<uint64_t> failed_before;
  bool reached = false;
  const int failure = Wait(timeout_ms, [&] {
    if (!failed_before) failed_before = failed_;
    reached = succeeded_ >= threshold;
    return reached || failed_ != failed_before;
  });
  return failure != 0 ? failure : reached ? 0 : -FI_EAVAIL;
}

}  // namespace rdmad::libfabric
