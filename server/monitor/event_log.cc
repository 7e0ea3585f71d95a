#include "server/monitor/event_log.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace rdmad::monitor {

void EventLog::Add(Event event) {
  // With this, the whole log fits in one gRPC message.
  constexpr size_t kMaxDetailBytes = 1024;
  if (event.detail.size() > kMaxDetailBytes) {
    // At a space, so as not to split a character.
    const size_t space = event.detail.rfind(' ', kMaxDetailBytes);
    event.detail.resize(space != std::string::npos ? space : 0);
    event.detail += " ...";
  }
  const auto kind = static_cast<size_t>(event.kind);
  const std::lock_guard lock(mutex_);
  event.time = absl::Now();
  event.sequence = ++sequence_;
  ++counts_[kind];
  if (kept_[kind].size() == kKeptPerKind) kept_[kind].pop_front();
  kept_[kind].push_back(std::move(event));
  for (const auto& listener : listeners_) listener();
}

std::shared_ptr<void> EventLog::OnAdd(std::function<void()> callback) {
  const std::lock_guard lock(mutex_);
  const auto added = listeners_.insert(listeners_.end(), std::move(callback));
  return {&*added, [this, added](void*) {
            const std::lock_guard ending(mutex_);
            listeners_.erase(added);
          }};
}

EventLog::Batch EventLog::Read(Counts& cursor) const {
  Batch batch;
  {
    const std::lock_guard lock(mutex_);
    for (size_t kind = 0; kind < kept_.size(); ++kind) {
      const std::deque<Event>& kept = kept_[kind];
      const uint64_t unread = counts_[kind] - cursor[kind];
      const uint64_t left = std::min<uint64_t>(unread, kept.size());
      batch.missed += unread - left;
      batch.events.insert(batch.events.end(), kept.end() - static_cast<ptrdiff_t>(left),
                          kept.end());
    }
    cursor = counts_;
  }
  std::sort(batch.events.begin(), batch.events.end(),
            [](const Event& a, const Event& b) { return a.sequence < b.sequence; });
  return batch;
}

EventLog::Counts EventLog::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

}  // namespace rdmad::monitor
