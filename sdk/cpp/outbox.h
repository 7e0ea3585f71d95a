// The messages that an endpoint has posted, until their outcomes have been reported.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "rdmad/endpoint.h"
#include "sdk/cpp/buffer_pool.h"
#include "sdk/cpp/explain.h"
#include "sdk/cpp/peer_book.h"

namespace rdmad::sdk {

// It never waits, and never sends a message twice. A name keeps its lost peer id until the loss has
// been reported, so no message reaches a successor ahead of those that the caller may send again.
class Outbox {
 public:
  // It uses the first slots of the endpoint's region, and leaves `spare` entries of the send ring.
  Outbox(RawEndpoint& raw, PeerBook& peers, uint32_t spare);

  // Whether it is time for Post, which will then send or report the peer's loss.
  bool ReadyFor(uint64_t peer_id, size_t size) const;
  // The outcome of a `watched` message goes to Unwatch, and not to TakeFailures.
  absl::Status Post(const Peer& peer, const Destination& destination, uint32_t size,
                    Endpoint::Fill fill, bool watched);
  void Finish(const rings::Completion& completion);
  // For a dead endpoint, whose sends will never complete.
  void Abandon(const absl::Status& cause);

  // Nothing if it has had no outcome yet; it then counts as any other.
  std::optional<absl::Status> Unwatch(uint64_t peer_id);
  // Only with nothing outstanding.
  absl::Status TakeFailures();

  size_t outstanding() const { return sends_.size() - free_slots_.size(); }
  bool Drained(uint64_t peer_id) const;
  // The incarnations that have messages outstanding.
  std::vector<uint64_t> Receivers() const;
  const SendTotals& totals() const { return totals_; }

 private:
  struct Send {
    uint64_t number = 0;  // 0: the slot is free.
    uint64_t peer_id = rings::kNoPeer;
    uint32_t length = 0;
    BufferPool::Buffer buffer;
  };
  // It lasts while a peer has messages outstanding, or a loss that has not been reported.
  struct Stream {
    Peer peer;
    uint64_t incarnation = 0;
    uint32_t outstanding = 0;
    uint64_t bytes = 0;
    absl::Status loss;
  };

  absl::Status Diagnose(const Stream& stream, const rings::Completion& completion) const;
  void Settle(uint32_t slot, const absl::Status& cause, bool maybe_delivered);
  absl::Status TakeLoss(uint64_t peer_id);

  RawEndpoint& raw_;
  PeerBook& peers_;
  BufferPool pool_;
  uint32_t spare_;
  std::vector<Send> sends_;  // By slot.
  std::vector<uint32_t> free_slots_;
  absl::flat_hash_map<uint64_t, Stream> streams_;  // By peer id.
  SendTotals totals_;

  uint64_t watched_number_ = 0;
  std::optional<absl::Status> watched_outcome_;

  SendFailures failures_;
};

}  // namespace rdmad::sdk
