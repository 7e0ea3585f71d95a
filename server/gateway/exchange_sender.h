#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/gateway/exchange_stream.h"
#include "server/gateway/gateway_endpoint.h"

namespace rdmad::rpc {

// The sending half of one Exchange call: pieces and lookups in, outcomes and answers out.
class ExchangeSender {
 public:
  ExchangeSender(GatewayEndpoint& endpoint, uint32_t credit)
      : endpoint_(endpoint), credit_(credit) {}
  ~ExchangeSender() { endpoint_.Discard(draft_); }

  // False if the piece must be given again later. Unless it `may_wait`, that is only while memory
  // is being made. An error is the client's breach of the protocol.
  absl::StatusOr<bool> Add(const v1::Piece& piece, bool may_wait);
  absl::Status Find(const std::string& name);
  absl::Status Abandon(const v1::Peer& peer);
  void Report(ExchangeStream& stream);

  // No more pieces will come, so a half-sent message is dropped.
  void EndInput();
  bool idle() const { return by_peer_.empty() && names_to_find_.empty(); }
  uint64_t reported() const { return reported_; }

 private:
  struct Outgoing {
    uint64_t number = 0;
    uint64_t size = 0;
    uint64_t ticket = 0;  // 0 until it is whole.
    core::Error failure;  // Of one that never got to the core.
  };
  // In order, so that a failure found here does not overtake earlier outcomes.
  struct PeerMessages {
    std::deque<Outgoing> messages;
    uint64_t bytes = 0;
  };

  absl::StatusOr<bool> Begin(const v1::Piece& piece, bool may_wait);
  core::Error Reserve(const v1::Peer& peer, uint64_t size, uint64_t bytes_before, bool may_wait);
  void ReportOutcomes(PeerMessages& peer, ExchangeStream& stream);

  GatewayEndpoint& endpoint_;
  const uint32_t credit_;
  std::map<std::string, PeerMessages> by_peer_;  // By name, or "#" and incarnation.
  std::deque<std::string> names_to_find_;
  uint64_t begun_ = 0;
  uint64_t reported_ = 0;

  // Of the newest message. If it has no draft it has failed, and its pieces are thrown away.
  std::string newest_key_;
  core::Peer newest_peer_;
  core::Draft draft_;
  uint64_t missing_bytes_ = 0;
};

}  // namespace rdmad::rpc
