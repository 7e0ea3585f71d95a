#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "sdk/libfabric/waitable.h"

namespace rdmad::libfabric {

// It grows as needed, so it never overruns.
class CompletionQueue final : public Object<CompletionQueue, fid_cq>, public Waitable {
 public:
  struct Entry {
    fi_cq_tagged_entry fields;  // Each other format is the start of this one.
    fi_addr_t source;
    int error;  // An FI_E number, or 0.
    size_t cut_off;
    std::shared_ptr<const core::Error> failure;  // If the core has a reason.
  };

  static int Open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context);

  int Control(int command, void* argument) { return GetWaitObject(command, argument); }
  // Needs the domain's lock.
  void Add(Entry&& entry) {
    entries_.push_back(std::move(entry));
    WakeIfArmed();
  }

 private:
  CompletionQueue(Domain& domain, size_t entry_bytes, void* context);

  bool HasNews() override { return !entries_.empty() || signalled_.exchange(false); }

  // `sources` may be null.
  ssize_t Read(void* buffer, size_t count, fi_addr_t* sources);
  ssize_t WaitAndRead(void* buffer, size_t count, fi_addr_t* sources, const void* threshold,
                      int timeout_ms);
  ssize_t Take(void* buffer, size_t count, fi_addr_t* sources);
  ssize_t ReadError(fi_cq_err_entry* error, uint64_t flags);
  const char* ExplainError(int number, const void* data, char* buffer, size_t size);
  int Signal();

  const size_t entry_bytes_;
  std::deque<Entry> entries_;
  Entry last_error_{};
  std::atomic<bool> signalled_ = false;
};

}  // namespace rdmad::libfabric
