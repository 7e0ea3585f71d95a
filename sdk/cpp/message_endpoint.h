#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "sdk/cpp/carrier.h"
#include "sdk/cpp/inbox.h"
#include "sdk/cpp/outbox.h"
#include "sdk/cpp/peer_book.h"

namespace rdmad::sdk {

// Does the waiting for an Outbox and an Inbox. Every wait serves both, so two endpoints can send
// each other large messages at once.
class MessageEndpoint final : public LocalCarrier {
 public:
  // Gives the request the depths and the memory that this class needs.
  static void SetSizes(v1::OpenEndpointRequest& request);

  MessageEndpoint(std::unique_ptr<RawEndpoint> opened, const EndpointOptions& options);
  ~MessageEndpoint() override;

  absl::Status Flush(std::optional<Deadline> deadline) override;
  absl::Status Finish() override;
  absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline) override;
  absl::Status Confirm() override;
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name) override;
  SendTotals totals() const override;
  uint64_t arriving_bytes() const override;

 private:
  absl::Status Transmit(const Outgoing& outgoing) override;
  void ReleaseView() override;

  // These need the mutex.
  absl::StatusOr<uint64_t> Start(const Outgoing& outgoing, Deadline deadline);
  absl::Status Await(absl::FunctionRef<bool()> done, Deadline deadline);
  absl::Status AwaitDespiteInterrupts(absl::FunctionRef<bool()> done, Deadline deadline);
  absl::Status ExplainWait(const absl::Status& waited) const;
  bool Pump();
  bool PumpNeighbours();
  void Restock();

  uint64_t incarnation() const { return description().queue_pair().address().incarnation(); }

  // Held through each call. It keeps out only the PumpNeighbours of other endpoints.
  mutable std::mutex mutex_;
  bool confirms_;
  os::Clock::duration linger_;
  PeerBook peers_;
  Outbox outbox_;
  Inbox inbox_;
  absl::Status death_;  // Why nothing will complete any more.
  uint32_t unconfirmed_ = 0;
  std::optional<absl::Status> confirm_outcome_;
  std::array<rings::Completion, 64> batch_;
};

}  // namespace rdmad::sdk
