#include "dataplane/engine/wait_list.h"

#include "dataplane/engine/send_queue.h"

namespace rdmad::engine {

void WaitList::WakeAll() noexcept {
  for (SendQueue* queue : queues_) queue->RetryDeferred();
  queues_.clear();
}

}  // namespace rdmad::engine
