#include "server/objects/polling.h"

#include "absl/strings/str_cat.h"
#include "common/os/wakeups.h"
#include "common/rings/completion_reader.h"
#include "dataplane/engine/datagram_queue_pair.h"

namespace rdmad::resources {
namespace {

// Engine thread only.
void ServeUntilIdle(engine::QueuePair& queue) {
  while (queue.Service() != 0) {
  }
}

// Engine thread only. True if there were completions.
bool TakeCompletions(engine::CompletionQueue& queue, std::vector<rings::Completion>& entries,
                     bool arm) {
  queue.Resume();
  rings::CompletionReader ring(queue.spec().ring.get(), queue.spec().shape);
  const bool ready = ring.Ready();
  entries.resize(ring.Poll(entries));
  ring.Report();
  if (arm && entries.empty()) static_cast<void>(ring.Arm());
  queue.OnClientWakeup();
  return ready;
}

// Engine thread only. OK if the device must now be reset.
absl::Status BeginFlush(engine::DatagramQueuePair& queue, const std::string& name) {
  ServeUntilIdle(queue);
  if (queue.waits_in_rings() && queue.ready()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the completion queue of ", name,
                     " has no room to complete all its requests; poll it first"));
  }
  if (queue.BeginReset()) return absl::OkStatus();
  return absl::AbortedError(name + " is being reset already; poll its completion queue");
}

}  // namespace

absl::StatusOr<Polling::Result> Polling::Poll(const Caller& caller, const Ref& ref, uint32_t count,
                                              bool arm) {
  std::vector<rings::Completion> entries(count);
  bool ready = false;
  rings::Failure failure = rings::Failure::kNone;
  RDMAD_ASSIGN_OR_RETURN(const uint64_t handle, threads_.Call([&]() -> absl::StatusOr<uint64_t> {
    RDMAD_ASSIGN_OR_RETURN(CompletionQueue * queue, table_.FindOwn<CompletionQueue>(caller, ref));
    RDMAD_RETURN_IF_ERROR(attachments_.Use(*queue));
    threads_.engines[queue->info.engine].Post([&, cookie = queue->cookie](engine::Loop& loop) {
      engine::CompletionQueue& found = loop.completion_queue(cookie);
      ready = TakeCompletions(found, entries, arm);
      failure = found.ring().state().failure;
    });
    return queue->info.handle;
  }));
  if (!ready && failure != rings::Failure::kNone) {
    return absl::FailedPreconditionError(
        absl::StrCat("the completion queue has stopped: ", rings::Describe(failure)));
  }
  return Result{AddNames(handle, entries), ready};
}

absl::StatusOr<uint64_t> Polling::AddWaiter(const Caller& caller, const Ref& ref,
                                            const void* waiter, std::function<void()> wake) {
  return threads_.Call([&]() -> absl::StatusOr<uint64_t> {
    RDMAD_ASSIGN_OR_RETURN(CompletionQueue * queue, table_.FindOwn<CompletionQueue>(caller, ref));
    RDMAD_RETURN_IF_ERROR(attachments_.Use(*queue));
    queue->waiters[waiter] = std::move(wake);
    if (queue->wake_event != nullptr) return queue->info.handle;
    const auto on_wakeup = [queue] {
      os::DrainWakeups(queue->client_socket.get());
      queue->WakeWaiters();
      queue->wake_event->RunWhenReadable();
    };
    queue->wake_event =
        std::make_unique<runtime::Event>(threads_.control, on_wakeup, queue->client_socket.get());
    queue->wake_event->RunWhenReadable();
    return queue->info.handle;
  });
}

void Polling::RemoveWaiter(uint64_t handle, const void* waiter) {
  threads_.control.Call([&] {
    if (auto* queue = table_.At<CompletionQueue>(handle)) queue->waiters.erase(waiter);
  });
}

absl::StatusOr<std::vector<CompletionInfo>> Polling::Flush(const Caller& caller, const Ref& ref) {
  QueuePairInfo info;
  CompletionQueueInfo completions;
  std::shared_ptr<device::QueuePair> device;
  absl::Status begun;
  uint32_t first = 0;
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(QueuePair * queue, table_.FindOwn<QueuePair>(caller, ref));
    RDMAD_RETURN_IF_ERROR(CheckWorking(*queue));
    if (queue->device == nullptr) {
      return absl::InvalidArgumentError(
          Describe(*queue) +
          " carries messages on a shared queue pair; close its endpoint instead");
    }
    RDMAD_RETURN_IF_ERROR(attachments_.Use(*queue));
    info = queue->info;
    completions = queue->completions->info;
    device = queue->device;
    threads_.engines[completions.engine].Post([&, name = Describe(*queue)](engine::Loop& loop) {
      auto& found = static_cast<engine::DatagramQueuePair&>(*loop.FindQueuePair(info.handle));
      begun = BeginFlush(found, name);
      first = found.completions().ring().state().written;
    });
    return absl::OkStatus();
  }));
  RDMAD_RETURN_IF_ERROR(begun);
  queues_.ResetDevice(info.handle, *device, completions.engine);

  std::vector<rings::Completion> flushed;
  threads_.engines[completions.engine].Run([&](engine::Loop& loop) {
    engine::QueuePair* found = loop.FindQueuePair(info.handle);
    if (found == nullptr) return;
    ServeUntilIdle(*found);
    found->completions().ring().ForEachSince(first, [&](const rings::Completion& entry) {
      if (entry.queue == info.shape.id) flushed.push_back(entry);
    });
  });
  return AddNames(completions.handle, flushed);
}

absl::StatusOr<QueuePairStateInfo> Polling::InspectQueuePair(const Caller& caller, const Ref& ref) {
  QueuePairStateInfo state;
  RDMAD_ASSIGN_OR_RETURN(const uint64_t handle, threads_.Call([&]() -> absl::StatusOr<uint64_t> {
    RDMAD_ASSIGN_OR_RETURN(const QueuePair* queue, table_.Find<QueuePair>(caller, ref));
    state.failure = queue->info.failure;
    state.holder = attachments_.HolderOf(*queue);
    threads_.engines[queue->completions->info.engine].Post(
        [&, own = queue->info.handle](engine::Loop& loop) {
          if (engine::QueuePair* found = loop.FindQueuePair(own)) state.rings = found->state();
        });
    return queue->completions->info.handle;
  }));
  if (state.rings) state.last_error = AddNames(handle, state.rings->last_error);
  return state;
}

absl::StatusOr<CompletionQueueStateInfo> Polling::InspectCompletionQueue(const Caller& caller,
                                                                         const Ref& ref) {
  CompletionQueueStateInfo state;
  std::optional<rings::Completion> last_error;
  RDMAD_ASSIGN_OR_RETURN(const uint64_t handle, threads_.Call([&]() -> absl::StatusOr<uint64_t> {
    RDMAD_ASSIGN_OR_RETURN(const CompletionQueue* queue, table_.Find<CompletionQueue>(caller, ref));
    state.holder = attachments_.HolderOf(*queue);
    threads_.engines[queue->info.engine].Post([&, cookie = queue->cookie](engine::Loop& loop) {
      engine::CompletionQueue& found = loop.completion_queue(cookie);
      state.ring = found.ring().state();
      last_error = found.last_error();
    });
    return queue->info.handle;
  }));
  state.last_error = AddNames(handle, last_error);
  return state;
}

std::optional<CompletionInfo> Polling::AddNames(uint64_t completion_queue,
                                                const std::optional<rings::Completion>& entry) {
  if (!entry) return std::nullopt;
  return AddNames(completion_queue, std::span(&*entry, 1)).front();
}

std::vector<CompletionInfo> Polling::AddNames(uint64_t completion_queue,
                                              std::span<const rings::Completion> entries) {
  if (entries.empty()) return {};
  return threads_.control.Call([&] {
    std::map<uint32_t, QueuePair*> by_id;
    if (const auto* queue = table_.At<CompletionQueue>(completion_queue)) {
      for (const auto& [handle, user] : queue->users) {
        if (auto* pair = table_.At<QueuePair>(handle)) by_id[pair->info.shape.id] = pair;
      }
    }
    std::vector<CompletionInfo> named;
    for (const rings::Completion& entry : entries) {
      CompletionInfo& info = named.emplace_back(CompletionInfo{entry});
      const QueuePair* pair = by_id[entry.queue];
      if (pair == nullptr) continue;
      info.queue_pair = pair->info.name;
      info.of_messages = pair->info.address.qkey == kTransportQkey;
      const Entry* peer = pair->table->entries.Find(entry.peer);
      if (peer == nullptr || (entry.flags & rings::kStranger) != 0) continue;
      info.peer = Router::InfoOf(*peer);
      if (peer->hidden()) info.peer->id = rings::kNoPeer;
    }
    return named;
  });
}

}  // namespace rdmad::resources
