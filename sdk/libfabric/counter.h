#pragma once

#include "sdk/libfabric/waitable.h"

namespace rdmad::libfabric {

// Counts the operations that have succeeded, and those that have failed.
class Counter final : public Object<Counter, fid_cntr>, public Waitable {
 public:
  static int Open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter, void* context);

  int Control(int command, void* argument) { return GetWaitObject(command, argument); }
  // Needs the domain's lock.
  void Count(bool failed) {
    ++(failed ? failed_ : succeeded_);
    OnChanged();
  }

 private:
  Counter(Domain& domain, void* context);

  bool HasNews() override { return std::exchange(changed_, false); }
  void OnChanged() {
    changed_ = true;
    WakeIfArmed();
  }

  template <uint64_t Counter::*Field>
  uint64_t Read();
  template <uint64_t Counter::*Field, bool Adds>
  int Change(uint64_t value);
  int WaitFor(uint64_t threshold, int timeout_ms);

  uint64_t succeeded_ = 0;
  uint64_t failed_ = 0;
  bool changed_ = false;  // Since the application last read it, or was told not to sleep.
};

}  // namespace rdmad::libfabric
