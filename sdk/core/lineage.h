// Tells what a process opened itself from what it inherited through fork().
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "common/os/descriptor.h"

namespace rdmad::core {

class Lineage {
 public:
  Lineage();

  bool inherited() const noexcept { return generation_ != forks.load(std::memory_order_relaxed); }

 private:
  friend class PrivateSocket;

  static void WatchForks();

  static inline std::atomic<uint32_t> forks = 0;  // Between the first process and this one.

  uint32_t generation_;
};

// The process's one T. A child of fork() gets its own, since the parent's threads and locks mean
// nothing there. None is ever destroyed, so that static destructors can still use it.
template <typename T>
T& OfThisProcess() {
  struct Instance {
    Lineage lineage;
    T value;
  };
  static std::atomic<Instance*> current = nullptr;
  Instance* seen = current.load();
  while (seen == nullptr || seen->lineage.inherited()) {
    auto fresh = std::make_unique<Instance>();
    if (current.compare_exchange_strong(seen, fresh.get())) return fresh.release()->value;
  }
  return seen->value;
}

// A child of fork() closes it at once. Otherwise a session would outlast the process that opened
// it.
class PrivateSocket {
 public:
  // No fork() comes between `make` and the socket's being known here.
  explicit PrivateSocket(const std::function<os::Descriptor()>& make);
  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

  int get() const noexcept { return socket_.get(); }

 private:
  friend class Lineage;

  os::Descriptor socket_;
  PrivateSocket* next_ = nullptr;
};

}  // namespace rdmad::core
