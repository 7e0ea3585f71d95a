// The receiving end of a stream; see support/stream_protocol.h.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "cli/support/stream_protocol.h"
#include "rdmad/endpoint.h"

namespace rdmad::cli {

// It pulls through an endpoint of its own. On the named one, the messages that wait for the stream
// to end could fill all the room, and hold back the pieces behind them.
class StreamReader {
 public:
  StreamReader(Peer sender, stream::Offer offer) : sender_(std::move(sender)), offer_(offer) {}
  ~StreamReader();

  absl::Status Open(const Client& client, const std::string& group, const std::string& device);
  // Call it once the last piece has been written. An empty piece is the end. After
  // DEADLINE_EXCEEDED it can be called again.
  absl::StatusOr<std::string> Next(Deadline deadline);

 private:
  Peer sender_;
  stream::Offer offer_;
  uint64_t taken_ = 0;
  std::mutex mutex_;  // For refusal_.
  absl::Status refusal_;
  std::unique_ptr<Endpoint> endpoint_;
  std::deque<PendingCall> pulls_;
};

}  // namespace rdmad::cli
