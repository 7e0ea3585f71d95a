#pragma once

#include <optional>

#include "server/gateway/exchange_stream.h"
#include "server/gateway/gateway_endpoint.h"

namespace rdmad::rpc {

// The receiving half of one Exchange call: credits and confirms in, pieces out.
class ExchangeReceiver {
 public:
  explicit ExchangeReceiver(GatewayEndpoint& endpoint) : endpoint_(endpoint) {}

  void AddCredit(uint32_t messages) { credit_ += messages; }
  // An error is the client's breach of the protocol.
  absl::Status Confirm(uint32_t messages);
  void Deliver(ExchangeStream& stream);

  // No more confirms will come, so no further message is begun.
  void EndInput() { ended_ = true; }
  void Stop();
  // Some sender waits for a credit or a confirm from the client.
  bool holds_messages() const {
    return !stopped_ && (unconfirmed_ != 0 || mid_message() || endpoint_.HoldsMessages());
  }
  bool mid_message() const { return message_.has_value(); }

 private:
  GatewayEndpoint& endpoint_;
  std::optional<rdmad_message> message_;  // The one that is being written.
  size_t written_bytes_ = 0;
  uint64_t credit_ = 0;
  uint32_t unconfirmed_ = 0;
  bool ended_ = false;
  bool stopped_ = false;
};

}  // namespace rdmad::rpc
