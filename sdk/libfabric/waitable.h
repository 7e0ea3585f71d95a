#pragma once

#include <rdma/fi_eq.h>

#include <condition_variable>
#include <functional>
#include <vector>

#include "common/os/descriptor.h"
#include "common/os/spin_wait.h"
#include "sdk/libfabric/domain.h"

namespace rdmad::libfabric {

class Endpoint;

// What completion queues and counters share: they are filled by polling the endpoints that are
// bound to them, and they can be waited for.
class Waitable {
 public:
  virtual ~Waitable() = default;

  Domain& domain() const { return *domain_; }
  // These two need the domain's lock.
  int Attach(Endpoint& endpoint);
  void Detach(Endpoint& endpoint);

  // fi_trywait, and fi_control.
  int TryWait();
  int GetWaitObject(int command, void* argument) const;

 protected:
  explicit Waitable(Domain& domain) : domain_(domain) {}
  int OpenWaitObject(fi_wait_obj kind);

  // The rest needs the domain's lock, unless it says otherwise.

  // Whether the application has something to read, and so must not sleep.
  virtual bool HasNews() = 0;
  // For a call that does not wait. After a while with nothing to do, it lets go of the lock and
  // offers its core: the program spins on this call, and an engine or a peer may need that core.
  void Poll(Domain::Lock& lock);
  // Takes the lock itself, and polls until `done` or the time-out, which is negative for none.
  int Wait(int timeout_ms, const std::function<bool()>& done);
  void WakeIfArmed() {
    if (std::exchange(armed_, false)) Wake();
  }
  // Needs no lock.
  void Wake() const;

 private:
  // False if nothing has happened.
  bool PollEndpoints();
  // Afterwards, anything that happens makes the descriptor readable.
  void Arm();
  void Sleep(Domain::Lock& lock, os::Clock::duration limit);

  const Domain::Use domain_;
  std::vector<Endpoint*> endpoints_;
  os::Descriptor epoll_;  // Over the endpoints' descriptors and `event_`.
  os::Descriptor event_;
  uint64_t idle_polls_ = 0;  // In a row.
  bool armed_ = false;
  // One thread sleeps on the descriptor. Others would take its wake-ups, so they wait for it.
  bool sleeping_ = false;
  std::condition_variable followers_;
};

}  // namespace rdmad::libfabric
