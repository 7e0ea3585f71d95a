#include "dataplane/engine/handoff.h"

#include "dataplane/engine/send_queue.h"

namespace rdmad::engine {

bool HandoffSender::Push(const LocalDatagram& datagram, SendQueue* queue, uint32_t index) noexcept {
  if (records_.room() == 0) return false;
  link_->datagrams[records_.tail() % HandoffLink::kDepth] = datagram;
  records_.Push() = {queue, index};
  return true;
}

size_t HandoffSender::Poll() noexcept {
  if (records_.empty()) return 0;
  size_t work = records_.tail() - published_;
  if (work != 0) {
    published_ = records_.tail();
    // Pairs with DrainHandoffs(), as does the load below; for seq_cst, see Alarm.
    link_->produced.store(published_, std::memory_order_seq_cst);
    link_->receiver->WakeIfSleeping();
  }
  const uint32_t consumed = link_->consumed.load(std::memory_order_seq_cst);
  if (consumed == records_.head()) return work;
  for (; records_.head() != consumed; ++work) {
    const Record& record = records_.Pop();
    if (record.queue != nullptr) record.queue->FinishHandoff(record.index);
    while (!kept_until_.empty() && kept_until_.front().first == records_.head()) {
      kept_until_.pop_front();
    }
  }
  waiters_.WakeAll();
  return work;
}

void HandoffSender::Forget(SendQueue* queue, const std::vector<std::shared_ptr<void>>& memory) {
  waiters_.Remove(queue);
  bool found = false;
  for (uint32_t at = records_.head(); at != records_.tail(); ++at) {
    if (records_[at].queue != queue) continue;
    records_[at].queue = nullptr;
    found = true;
  }
  if (found) kept_until_.emplace_back(records_.tail(), memory);
}

}  // namespace rdmad::engine
