#include "server/endpoints/attached_rings.h"

#include "common/os/unix_socket.h"

namespace rdmad::endpoints {

absl::Status AttachedRings::Attach(resources::Resources& resources, const resources::Caller& caller,
                                   const resources::EndpointInfo& endpoint) {
  using resources::Kind;
  RDMAD_ASSIGN_OR_RETURN(
      region_, resources.objects().Attach(caller, Kind::kMemoryRegion, endpoint.region.handle));
  RDMAD_ASSIGN_OR_RETURN(
      completions_,
      resources.objects().Attach(caller, Kind::kCompletionQueue, endpoint.completion_queue.handle));
  RDMAD_ASSIGN_OR_RETURN(
      queue_, resources.objects().Attach(caller, Kind::kQueuePair, endpoint.queue_pair.handle));
  rings_.emplace(queue_.memory->mapping.data(), endpoint.queue_pair.shape,
                 completions_.memory->mapping.data(), endpoint.completion_queue.shape,
                 [socket = wake_socket()] { os::SendWakeup(socket); });
  return absl::OkStatus();
}

}  // namespace rdmad::endpoints
