#pragma once

#include "server/objects/direct_rings.h"
#include "server/objects/object_table.h"
#include "server/routing/message_ports.h"
#include "server/routing/router.h"

namespace rdmad::resources {

struct EndpointEvents {
  std::function<void(const EndpointInfo&)> failed;  // Its queue pair has stopped for good.
  std::function<void(const EndpointInfo&)> moved;   // It has a new address.
};

// Makes completion queues, queue pairs and endpoints, and acts on what their engines report. Safe
// from any thread that may block.
class Queues {
 public:
  Queues(runtime::Threads& threads, ObjectTable& table, Ports& ports, Router& router,
         MessagePorts& message_ports, DirectRings& direct_rings, size_t spare_engines)
      : threads_(threads),
        table_(table),
        ports_(ports),
        router_(router),
        message_ports_(message_ports),
        direct_rings_(direct_rings),
        spare_engines_(spare_engines) {}

  absl::StatusOr<CompletionQueueInfo> CreateCompletionQueue(const Caller& caller,
                                                            const CompletionQueueRequest& request,
                                                            Heritage* heritage = nullptr);
  absl::StatusOr<QueuePairInfo> CreateQueuePair(const Caller& caller,
                                                const QueuePairRequest& request,
                                                Heritage* heritage = nullptr);
  // Ties together objects that the caller has made. Only a predecessor's has a handle already.
  absl::StatusOr<EndpointInfo> CreateEndpoint(const Caller& caller, const EndpointInfo& parts);
  // Its messages carry its member's name from now on.
  void NameEndpoint(const EndpointInfo& endpoint);
  // Stops its queue pair for good. It does not wait.
  void FailEndpoint(size_t engine, uint64_t queue, rings::Failure failure);

  // They run in order, on a thread of their own. Setting others waits for the calls in progress.
  void SetEndpointEvents(std::optional<EndpointEvents> events);

  template <typename Action>
  auto WithDirectRings(Action&& action) {
    return threads_.Call([&] { return action(direct_rings_); });
  }

  // As in engine::Events.
  void QueueHalted(uint64_t queue);
  void QueueFailed(uint64_t queue, rings::Failure failure);

  // For a queue pair whose engine has begun a reset. Its outstanding requests are flushed.
  void ResetDevice(uint64_t queue, device::QueuePair& device, size_t engine);

  // Control thread only. Brings addresses into line with their ports and device queue pairs.
  void ReaddressAll();

 private:
  struct QueuePairPlan;

  // These are for the control thread.
  size_t ChooseEngine(const CompletionQueueRequest& request, const Port& port);
  absl::StatusOr<QueuePairPlan> PlanQueuePair(const Caller& caller,
                                              const QueuePairRequest& request);
  void Readdress(QueuePair& queue);
  void LeaveEngine(QueuePair& queue);

  runtime::Threads& threads_;
  ObjectTable& table_;
  Ports& ports_;
  Router& router_;
  MessagePorts& message_ports_;
  DirectRings& direct_rings_;
  const size_t spare_engines_;  // As in Limits.
  std::vector<size_t> queues_by_engine_;
  std::optional<EndpointEvents> endpoint_events_;
  runtime::Executor reporter_{"rdmad-report", 1};
};

// OK unless it has stopped for good. Control thread only.
absl::Status CheckWorking(QueuePair& queue);

// A depth as the rings need it: `fallback` for 0, and rounded up to a power of two.
absl::StatusOr<uint32_t> RingDepth(const std::string& what, uint32_t requested, uint32_t fallback,
                                   uint32_t limit);

inline constexpr uint32_t kDefaultQueueDepth = 256;
inline constexpr uint32_t kDefaultCompletionDepth = 1024;
uint32_t MaxQueueDepth(const device::Info& device);
uint32_t MaxCompletionDepth(const device::Info& device);

}  // namespace rdmad::resources
