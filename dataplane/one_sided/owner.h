#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "dataplane/one_sided/protocol.h"
#include "dataplane/transport/types.h"

namespace rdmad::one_sided {

// Some bytes of a region, which stays mapped while Agent::ForEachRegion names it.
struct Memory {
  bool Holds(uint64_t offset, uint64_t length) const {
    return offset <= bytes.size() && length <= bytes.size() - offset;
  }

  uint64_t region = 0;
  std::span<std::byte> bytes;
};

// How a transfer has ended. After any failure but a refusal, some of its bytes may have moved. So
// they may after kRevoked and kExpired.
struct Outcome {
  bool ok() const { return verdict.result == transport::Result::kOk && !refusal && !bad_range; }

  transport::Verdict verdict;
  std::optional<Signal> refusal;
  bool bad_range = false;  // A range lies outside the initiator's own memory.
};

// The endpoint that an agent works for. No call may call the agent or the transport.
class Owner {
 public:
  virtual ~Owner() = default;

  // Have Agent::Serve called soon.
  virtual void Wake() = 0;
  // Where that endpoint is, if the owner knows it; and as in transport::Client::HostsOf.
  virtual std::optional<transport::Host> Locate(uint64_t incarnation) = 0;
  virtual std::span<const transport::Host> HostsOf(uint64_t incarnation) = 0;

  // After these two, nothing touches that memory any more.
  virtual void OnTransferEnd(uint64_t user_data, uint64_t target, const Outcome& outcome) = 0;
  virtual void OnRevoked(uint64_t user_data) = 0;
  // As in transport::Client::Relocate.
  virtual bool Relocate(Memory& /*memory*/) { return false; }
  // For counters: a part has moved whole, as the initiator or as the target.
  virtual void OnMoved(bool sent, uint32_t bytes) = 0;
};

}  // namespace rdmad::one_sided
