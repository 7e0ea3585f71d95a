#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/rpc/exchange_peers.h"
#include "server/rpc/exchange_stream.h"

namespace rdmad::rpc {

// The receiving half of one Exchange call: receives on the ring, pieces out, credits and confirms
// in.
class ExchangeReceiver {
 public:
  ExchangeReceiver(ExchangeEndpoint& endpoint, ExchangePeers& peers);

  void AddCredit(uint32_t messages) { credit_ += messages; }
  // An error is the client's breach of the protocol.
  absl::Status Confirm(uint32_t messages);
  // For receives and confirms.
  absl::Status OnCompletion(const rings::Completion& completion);
  void Deliver(ExchangeStream& stream);

  // No more confirms will come, so no further message is begun.
  void EndInput() { credit_ = 0; }
  // Some sender waits for a credit or a confirm from the client.
  bool holds_messages() const;
  bool confirming() const { return confirm_posted_; }
  bool mid_message() const { return written_bytes_ != 0; }

 private:
  struct Incoming {
    std::optional<uint32_t> slot;
    ExchangeEndpoint::HeldBuffer buffer;
    uint32_t size = 0;
    v1::Peer sender;
  };

  void PostSlot(uint32_t slot);
  void PostConfirm();
  void Claim();
  void Release(const Incoming& message);

  ExchangeEndpoint& endpoint_;
  ExchangePeers& peers_;
  std::vector<ExchangeEndpoint::HeldBuffer> slots_;
  // Each keeps its slot until it is claimed, which bounds their number.
  std::deque<Incoming> announced_;
  absl::flat_hash_map<uint64_t, Incoming> claims_;  // By user_data, which is above any slot's.
  uint64_t next_claim_;
  // In the order of completion, by which the engine counts confirms.
  std::deque<Incoming> received_;
  uint32_t written_bytes_ = 0;  // Of the first of those.
  uint32_t large_messages_ = 0;
  uint64_t large_bytes_ = 0;

  uint64_t credit_ = 0;
  uint32_t unconfirmed_ = 0;
  uint32_t confirms_to_post_ = 0;
  bool confirm_posted_ = false;
};

}  // namespace rdmad::rpc
