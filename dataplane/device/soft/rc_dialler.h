#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "common/os/poller.h"
#include "common/os/spin_wait.h"
#include "dataplane/device/soft/sockets.h"

namespace rdmad::device::soft {

// Makes the TCP connections that carry a soft device's RC queue pairs. It listens on the device's
// addresses, on a thread of its own, and keeps only those that a queue pair expects. Thread-safe.
class RcDialler {
 public:
  using Adopt = std::function<void(os::Descriptor)>;

  // It alone adds to two of the counters.
  static absl::StatusOr<std::unique_ptr<RcDialler>> Start(Counters& counters);
  ~RcDialler();

  absl::Status ListenOn(const LocalAddress& local);
  // Starts to accept on the listeners that a predecessor has left.
  void TakeOver();
  void StopListeningOn(const Gid& gid);

  // For the end that connects first. `adopt` runs at most once, and never after Forget.
  void Expect(uint32_t qpn, const Connection& connection, Adopt adopt);
  void Forget(uint32_t qpn);
  // For the other end. It waits up to a second.
  absl::StatusOr<os::Descriptor> Dial(uint32_t qpn, const Connection& connection);

 private:
  // A connection's first bytes. The answer is one byte.
  struct Hello {
    uint32_t from_qpn = 0;
    uint32_t to_qpn = 0;
    uint64_t secret = 0;
  };
  struct Expected {
    Connection connection;
    Adopt adopt;
  };
  // One that has yet to say who it is.
  struct Caller {
    os::Descriptor socket;
    Gid address;
    os::Clock::time_point give_up;
  };

  explicit RcDialler(Counters& counters) : counters_(counters) {}

  void Listen();
  void Accept(uint64_t listener);
  // With or without a hello, it is no longer a caller afterwards.
  void Screen(std::list<Caller>::iterator caller);

  os::Poller poller_;
  std::list<Caller> callers_;  // Oldest first. The thread's own.
  std::atomic<bool> stopping_ = false;
  std::thread thread_;

  std::mutex mutex_;
  Counters& counters_;
  std::map<decltype(Gid::bytes), os::Descriptor> listeners_;
  std::map<uint32_t, Expected> expected_;  // By QPN.
};

}  // namespace rdmad::device::soft
