// Tells what a process opened itself from what it inherited through fork().
#pragma once

#include <atomic>
#include <cstdint>

#include "common/os/descriptor.h"

namespace rdmad::c {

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

// A child of fork() closes it at once. Otherwise a session would outlast the process that opened
// it.
class PrivateSocket {
 public:
  // Invalid if it cannot be made.
  PrivateSocket(int domain, int type);
  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

  int get() const noexcept { return socket_.get(); }

 private:
  friend class Lineage;

  os::Descriptor socket_;
  PrivateSocket* next_ = nullptr;
};

}  // namespace rdmad::c
