#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/rings/endpoint_rings.h"
#include "server/endpoints/attached_rings.h"
#include "server/rpc/services.h"

namespace rdmad::rpc {

// The message endpoint of one Exchange call, in a session of its own: its rings and its memory. One
// thread at a time. It must outlive its buffers.
class ExchangeEndpoint {
 public:
  // A longer message gets a region of its own.
  static constexpr uint32_t kSlotBytes = 16 << 10;
  // How many of those can be held for receiving at once.
  static constexpr uint32_t kMaxClaims = 16;

  struct Buffer {
    uint64_t region = 0;
    uint64_t offset = 0;
    std::byte* data = nullptr;
  };
  // Dropping it frees the slot or the region.
  using HeldBuffer = std::shared_ptr<const Buffer>;

  static absl::StatusOr<std::unique_ptr<ExchangeEndpoint>> Open(const Backends& backends,
                                                                const access::Principal& client,
                                                                endpoints::EndpointRequest request);
  ~ExchangeEndpoint() { Close(); }

  // Takes all posted work from the engine, so that its buffers can be dropped.
  void Close();

  resources::Caller caller() const { return {session_.owner}; }
  const resources::EndpointInfo& info() const { return info_; }
  // There is a slot for each of both.
  uint32_t max_sends() const { return max_sends_; }
  uint32_t max_receives() const { return max_receives_; }

  HeldBuffer TakeSlot();
  absl::StatusOr<HeldBuffer> MakeRegion(uint32_t bytes);

  // The rings have room for an entry for each slot and claim, and for one confirm.
  void Post(const rings::SendEntry& entry) { rings_->Post(entry); }
  void Post(const rings::ReceiveEntry& entry) { rings_->Post(entry); }
  void Flush() { rings_->RingDoorbells(); }
  size_t Poll(std::span<rings::Completion> completions) { return rings_->Poll(completions); }

  // Until a completion, `event` or the time limit, which is -1 for none. Fails once the endpoint
  // has stopped for good.
  absl::Status Sleep(int event, int milliseconds);

 private:
  ExchangeEndpoint(const Backends& backends, resources::Session session)
      : backends_(backends), session_(std::move(session)) {}

  absl::Status Attach();

  const Backends& backends_;
  const resources::Session session_;
  bool closed_ = false;
  uint32_t max_sends_ = 0;
  uint32_t max_receives_ = 0;
  resources::EndpointInfo info_;
  endpoints::AttachedRings rings_;
  std::vector<Buffer> free_slots_;
};

}  // namespace rdmad::rpc
