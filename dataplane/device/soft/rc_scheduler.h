#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::device::soft {

class SoftRcQueuePair;

// Gives turns to the RC queue pairs of one channel. Only its engine calls it, apart from Watch.
class RcScheduler {
 public:
  static absl::StatusOr<std::unique_ptr<RcScheduler>> Create();

  // Readable whenever Progress has work.
  int descriptor() const noexcept { return epoll_.get(); }
  // Any thread. It lasts until the socket is closed.
  void Watch(int socket, uint32_t qpn) const noexcept;

  void Attach(SoftRcQueuePair& queue_pair);
  void Detach(SoftRcQueuePair& queue_pair);
  // Gives it a turn now, and more later if it needs them.
  void Serve(SoftRcQueuePair& queue_pair) noexcept;

  // It costs a system call, so it does nothing unless `readable` or some request is outstanding.
  void Progress(bool readable) noexcept;
  void CountRequests(ptrdiff_t more) noexcept { requests_ += more; }

 private:
  void Enqueue(SoftRcQueuePair& queue_pair);
  void ShowBacklog() noexcept;

  os::Descriptor epoll_;
  os::Descriptor backlog_event_;  // Readable while `ready_` has any.
  bool shows_backlog_ = false;
  ptrdiff_t requests_ = 0;
  absl::flat_hash_map<uint32_t, SoftRcQueuePair*> queue_pairs_;
  std::vector<SoftRcQueuePair*> ready_;  // In turn. Attach reserves room.
};

}  // namespace rdmad::device::soft
