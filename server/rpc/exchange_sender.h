#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/rpc/exchange_peers.h"
#include "server/rpc/exchange_stream.h"

namespace rdmad::rpc {

// The sending half of one Exchange call: pieces in, sends on the ring, outcomes out.
class ExchangeSender {
 public:
  ExchangeSender(ExchangeEndpoint& endpoint, ExchangePeers& peers)
      : endpoint_(endpoint), peers_(peers) {}

  // Whether `piece` starts a large message that had better wait for earlier ones to end.
  bool ShouldWait(const v1::Piece& piece) const;
  // An error is the client's breach of the protocol.
  absl::Status Add(const v1::Piece& piece);
  void OnCompletion(const rings::Completion& completion);
  void Report(ExchangeStream& stream);

  // No more pieces will come, so a half-sent message is dropped.
  void EndInput();
  bool idle() const { return messages_.empty() && outcomes_.empty(); }
  uint64_t reported() const { return reported_; }

 private:
  using Outcome = v1::ExchangeResponse::Outcome;

  struct Outgoing {
    std::string lane;
    uint64_t peer = rings::kNoPeer;
    uint64_t size = 0;
    ExchangeEndpoint::HeldBuffer buffer;
    std::optional<Outcome> outcome;
  };

  absl::Status Begin(const v1::Piece& piece);
  absl::Status Prepare(const v1::Peer& peer, Outgoing& message);
  void FreeBuffer(Outgoing& message);
  void Settle(uint64_t number, const absl::Status& status, bool maybe_delivered);
  absl::Status Explain(const rings::Completion& completion, const Outgoing& message) const;

  ExchangeEndpoint& endpoint_;
  ExchangePeers& peers_;
  std::map<uint64_t, Outgoing> messages_;  // By number.
  // The numbers for each peer, so that a failure found here does not overtake earlier outcomes.
  absl::flat_hash_map<std::string, std::deque<uint64_t>> lanes_;
  std::deque<Outcome> outcomes_;
  uint64_t begun_ = 0;
  uint64_t reported_ = 0;
  uint64_t region_bytes_ = 0;
  // Of the newest message. If it has failed already, its pieces are thrown away.
  uint64_t missing_bytes_ = 0;
  bool discarding_ = false;
};

}  // namespace rdmad::rpc
