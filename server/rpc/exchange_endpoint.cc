#include "server/rpc/exchange_endpoint.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/os/unix_socket.h"

namespace rdmad::rpc {
namespace {

uint32_t SlotsFor(uint32_t depth) {
  constexpr uint32_t kDefaultSlots = 64;
  constexpr uint32_t kMostSlots = 256;
  return depth == 0 ? kDefaultSlots : std::min(depth, kMostSlots);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExchangeEndpoint>> ExchangeEndpoint::Open(
    const Backends& backends, const access::Principal& client, endpoints::EndpointRequest request) {
  if (!request.messages) {
    return absl::InvalidArgumentError(
        "Exchange carries no datagrams; leave `service` out, or choose SERVICE_MESSAGES");
  }
  RDMAD_ASSIGN_OR_RETURN(
      resources::Session session,
      backends.owners.Open("gRPC message stream, " + ToString(client), AccountOf(client)));
  std::unique_ptr<ExchangeEndpoint> self(new ExchangeEndpoint(backends, std::move(session)));
  self->max_sends_ = SlotsFor(request.send_depth);
  self->max_receives_ = SlotsFor(request.receive_depth);
  request.send_depth = self->max_sends_ + 1;  // One is for confirming.
  request.receive_depth = self->max_receives_ + kMaxClaims;
  request.memory_size = uint64_t{self->max_sends_ + self->max_receives_} * kSlotBytes;
  request.join_later = false;
  request.confirm_receives = true;
  RDMAD_ASSIGN_OR_RETURN(self->info_, backends.endpoints.Open(self->caller(), request));
  RDMAD_RETURN_IF_ERROR(self->Attach());
  return self;
}

absl::Status ExchangeEndpoint::Attach() {
  RDMAD_RETURN_IF_ERROR(rings_.Attach(backends_.manager, caller(), info_));
  for (uint64_t offset = 0; offset < info_.region.size; offset += kSlotBytes) {
    free_slots_.push_back({info_.region.handle, offset, rings_.memory().data() + offset});
  }
  return absl::OkStatus();
}

void ExchangeEndpoint::Close() {
  if (!std::exchange(closed_, true)) backends_.owners.Close(session_);
}

ExchangeEndpoint::HeldBuffer ExchangeEndpoint::TakeSlot() {
  const Buffer slot = free_slots_.back();
  free_slots_.pop_back();
  return {new Buffer(slot), [this](const Buffer* buffer) {
            free_slots_.push_back(*buffer);
            delete buffer;
          }};
}

absl::StatusOr<ExchangeEndpoint::HeldBuffer> ExchangeEndpoint::MakeRegion(uint32_t bytes) {
  constexpr auto kKind = resources::Kind::kMemoryRegion;
  resources::Manager& manager = backends_.manager;
  RDMAD_ASSIGN_OR_RETURN(const resources::RegionInfo region,
                         manager.CreateRegion(caller(), "", {info_.domain.handle}, bytes));
  const absl::StatusOr<resources::Attachment> attached =
      manager.Attach(caller(), kKind, region.handle);
  if (!attached.ok()) {
    manager.Destroy(kKind, region.handle);
    return attached.status();
  }
  // The deleter keeps the mapping, since an operator can delete the region at any time.
  return HeldBuffer(new Buffer{region.handle, 0, attached->memory->mapping.data()},
                    [&manager, memory = attached->memory](const Buffer* buffer) {
                      manager.Destroy(resources::Kind::kMemoryRegion, buffer->region);
                      delete buffer;
                    });
}

absl::Status ExchangeEndpoint::Sleep(int event, int milliseconds) {
  const int wake = rings_.wake_socket();
  const bool connected = os::DrainWakeups(wake);
  const rings::Failure failure = rings_->failure();
  if (failure == rings::Failure::kDeleted || !connected) {
    return absl::UnavailableError(
        "an operator has closed this call's endpoint; call Exchange again for a new one");
  }
  if (failure != rings::Failure::kNone) return absl::AbortedError(rings::Describe(failure));
  if (rings_->Arm()) {
    std::array<pollfd, 2> watched{{{wake, POLLIN}, {event, POLLIN}}};
    poll(watched.data(), watched.size(), milliseconds);  // The caller looks again in every case.
  }
  return absl::OkStatus();
}

}  // namespace rdmad::rpc
