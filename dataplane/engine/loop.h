#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "dataplane/engine/context.h"
#include "dataplane/engine/peer_table.h"
#include "dataplane/engine/queue_pair.h"
#include "dataplane/engine/timesheet.h"

namespace rdmad::engine {

class MessagePort;
class Messenger;

// One engine's objects, and the turn that serves them. It has no thread of its own: Engine gives it
// one, and tests can step it. One thread at a time.
class Loop {
 public:
  // The links are indexed by the other engine, and null at `index`.
  Loop(size_t index, Events& events, Alarm& alarm, std::span<HandoffLink* const> outbound,
       std::span<HandoffLink* const> inbound);
  ~Loop();

  // Any thread.
  Counters& counters() { return context_.counters; }

  // Serves every active queue once. Returns how much moved.
  size_t Turn() noexcept;

  // Notices wake-ups for parked queues, and parks those that have been idle for a while.
  void KeepHouse() noexcept;

  // Parks everything and waits for a wake-up, unless there turns out to be work.
  void Sleep() noexcept;

  // Adds the port, or updates it. Ports are numbered from 0, without gaps.
  absl::Status SetPort(size_t port, PortSpec spec);
  // Has all its queue pairs reset, and closes the RC links. `reopened`: its channel is new.
  void HaltPort(size_t port, bool reopened);

  void AddRegion(RegionSpec spec) { context_.regions.Add(std::move(spec)); }
  void SetRcKey(uint64_t region, size_t port, const RcKey& key);
  // The queue pairs that have an outstanding request in the region.
  std::vector<uint64_t> UsersOf(uint64_t region) const;
  void RemoveRegion(uint64_t region);

  // The poller must watch its wake-up socket, under its handle.
  void AddCompletionQueue(CompletionQueueSpec spec);
  void RemoveCompletionQueue(uint64_t handle);
  CompletionQueue& completion_queue(uint64_t handle) { return *completion_queues_.at(handle); }
  // The poller must watch the new one too.
  void ReplaceWakeSocket(uint64_t queue, int socket);

  // A vector's table is made by the first call that names it.
  PeerTable& vector(uint64_t handle);
  template <typename Action>
  void ForEachQueuePairOf(uint64_t vector, const Action& action) {
    for (const auto& [handle, queue] : queue_pairs_) {
      if (queue->spec().vector == vector) action(*queue);
    }
  }
  void RemoveVector(uint64_t handle) { vectors_.erase(handle); }

  void AddQueuePair(QueuePairSpec spec);
  // Its messages carry the name from now on.
  void NameQueuePair(uint64_t handle, std::string_view name);
  void BeginStop() { context_.stopping = true; }
  // For a datagram queue pair or a message port.
  void FinishReset(uint64_t handle, bool succeeded);
  // True: the queue pairs of closed RC links must be destroyed before RemoveQueuePair, which tells
  // the client that its memory is free.
  bool StopQueuePair(uint64_t handle);
  KeepAlive RemoveQueuePair(uint64_t handle);

  // Message ports outlive the queue pairs that use them.
  void AddMessagePort(MessagePortSpec spec);
  void SetLink(transport::LinkId link, LinkHandles handles);
  KeepAlive RemoveMessagePorts();
  MessagePort* FindMessagePort(uint64_t handle) const noexcept;
  // Null while there is no message port.
  Messenger* messenger() { return messenger_.get(); }
  std::pair<transport::Statistics, transport::Usage> transport_report() const;

  void AddInlineClient(const InlineClient* inline_client) {
    inline_clients_.push_back(inline_client);
  }
  void RemoveInlineClient(const InlineClient* inline_client) {
    std::erase(inline_clients_, inline_client);
  }

  // Null if it has left the engine.
  QueuePair* FindQueuePair(uint64_t handle) const;
  // Empty if the queue pair has left the engine.
  Load LoadOf(uint64_t queue) const;
  // A hand-over. The predecessor first closes its RC links, until none has a transfer. Both ends
  // then take no more turns.
  void SuspendRc(bool suspended);
  bool rc_draining();
  // Finishes what is half done, without taking new requests.
  void Settle() noexcept;
  // Saving changes nothing. Loading needs the objects, as inherited, and writes no shared memory.
  void Carry(Archive& archive, const PortMap& ports);
  // Once the hand-over is certain, these come in turn: no device touches clients' memory for the
  // predecessor any more, and the successor starts to serve.
  void LetGo() noexcept;
  void TakeOver();
  // If it fails after LetGo. Their requests complete as flushed.
  void ResetDatagramPairs() noexcept;

  Timesheet& timesheet() { return timesheet_; }

  size_t queue_pairs() const { return queue_pairs_.size(); }
  size_t active_queue_pairs() const { return context_.active.size(); }

 private:
  size_t PollDevices() noexcept;
  size_t PollHandoffs() noexcept;
  std::span<const std::unique_ptr<MessagePort>> message_ports() const noexcept;
  void FailEndpointsOfBrokenPorts() noexcept;
  // In milliseconds; negative if no timer is set.
  int TimeToNextTimer() const noexcept;
  void Publish() noexcept;
  void HandleWakeups(int timeout_ms) noexcept;

  Context context_;
  Alarm& alarm_;
  std::vector<HandoffLink*> inbound_;
  std::deque<Port> ports_;
  std::vector<const InlineClient*> inline_clients_;
  bool inline_client_waiting_ = false;
  bool check_timers_ = false;
  std::unique_ptr<Messenger> messenger_;  // Made with the first message port.
  absl::flat_hash_map<uint64_t, std::unique_ptr<PeerTable>> vectors_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<CompletionQueue>> completion_queues_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<QueuePair>> queue_pairs_;
  Timesheet timesheet_;
};

}  // namespace rdmad::engine
