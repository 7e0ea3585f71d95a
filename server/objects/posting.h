#pragma once

#include "server/objects/attachments.h"
#include "server/routing/router.h"

namespace rdmad::resources {

// Names and zeros mean what they do in work.proto.
struct WorkRequest {
  uint64_t id = 0;
  Ref region;
  uint64_t offset = 0;
  uint32_t length = 0;
};

struct HandleDestination {
  Ref address_handle;
  uint32_t qpn = 0;
  uint32_t qkey = kDefaultQkey;
};

struct SendRequest : WorkRequest {
  std::variant<EntryKey, HandleDestination> to;
  std::optional<uint32_t> immediate;
};

// Reads and writes regions and posts requests, for callers that map nothing. It keeps no cursor: a
// call takes up the ring where it stands, on the engine's thread. Safe from any thread that may
// block.
class Posting {
 public:
  Posting(runtime::Threads& threads, ObjectTable& table, Attachments& attachments, Router& router)
      : threads_(threads), table_(table), attachments_(attachments), router_(router) {}

  // The pointer keeps the memory mapped.
  absl::StatusOr<std::shared_ptr<std::byte>> MapRange(const Caller& caller, const Ref& region,
                                                      uint64_t offset, uint64_t length);

  // Posts all or none, and returns the room that is left.
  template <typename Request>
  absl::StatusOr<uint32_t> Post(const Caller& caller, const Ref& queue,
                                std::span<const Request> requests);

 private:
  // These are for the control thread. They refuse what the engine would fail.
  absl::StatusOr<rings::ReceiveEntry> EntryFor(QueuePair& queue, const WorkRequest& request);
  absl::StatusOr<rings::SendEntry> EntryFor(QueuePair& queue, const SendRequest& request);
  absl::StatusOr<uint64_t> RegionFor(QueuePair& queue, const WorkRequest& request);
  absl::StatusOr<uint64_t> PeerFor(QueuePair& queue, const HandleDestination& to);

  runtime::Threads& threads_;
  ObjectTable& table_;
  Attachments& attachments_;
  Router& router_;
};

}  // namespace rdmad::resources
