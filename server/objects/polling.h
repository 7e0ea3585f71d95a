#pragma once

#include "server/objects/attachments.h"
#include "server/objects/queues.h"

namespace rdmad::resources {

// A completion, with the names behind its numbers.
struct CompletionInfo {
  rings::Completion entry;
  std::string queue_pair;
  bool of_messages = false;
  std::optional<EntryInfo> peer;
};

struct QueuePairStateInfo {
  std::optional<engine::QueuePairState> rings;  // Unset once it has stopped.
  rings::Failure failure = rings::Failure::kNone;
  std::string holder;
  std::optional<CompletionInfo> last_error;
};

struct CompletionQueueStateInfo {
  rings::CompletionWriter::State ring;
  std::string holder;
  std::optional<CompletionInfo> last_error;
};

// Takes completions and shows the rings' state, for callers that map nothing. As in Posting, each
// call runs on the engine's thread. Safe from any thread that may block.
class Polling {
 public:
  struct Result {
    std::vector<CompletionInfo> completions;
    bool ready = false;  // There were some, whether or not they were taken.
  };

  Polling(runtime::Threads& threads, ObjectTable& table, Attachments& attachments, Queues& queues)
      : threads_(threads), table_(table), attachments_(attachments), queues_(queues) {}

  // With `arm`, the next completion wakes the waiters, unless this call takes one.
  absl::StatusOr<Result> Poll(const Caller& caller, const Ref& queue, uint32_t count, bool arm);

  // `wake` runs on the control thread at each wake-up, and when the queue is deleted. Gives the
  // queue's handle.
  absl::StatusOr<uint64_t> AddWaiter(const Caller& caller, const Ref& queue, const void* waiter,
                                     std::function<void()> wake);
  void RemoveWaiter(uint64_t queue, const void* waiter);

  absl::StatusOr<std::vector<CompletionInfo>> Flush(const Caller& caller, const Ref& queue);

  absl::StatusOr<QueuePairStateInfo> InspectQueuePair(const Caller& caller, const Ref& queue);
  absl::StatusOr<CompletionQueueStateInfo> InspectCompletionQueue(const Caller& caller,
                                                                  const Ref& queue);

 private:
  std::vector<CompletionInfo> AddNames(uint64_t completion_queue,
                                       std::span<const rings::Completion> entries);
  std::optional<CompletionInfo> AddNames(uint64_t completion_queue,
                                         const std::optional<rings::Completion>& entry);

  runtime::Threads& threads_;
  ObjectTable& table_;
  Attachments& attachments_;
  Queues& queues_;
};

}  // namespace rdmad::resources
