// What an Endpoint has started and the program can come back to: calls, transfers and grants. Each
// may outlast its endpoint, and then gives an error.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "rdmad/client.h"
#include "rdmad/rdmad.h"

namespace rdmad {

// For an error of a grant or a transfer, the exact cause, such as RDMAD_REVOKED. Abseil's codes are
// too few to tell them apart.
rdmad_status ReasonOf(const absl::Status& status);

namespace sdk {
// Owns a call or a transfer of the C library.
struct Forget {
  int (*forget)(rdmad_endpoint*, uint64_t);
  uint64_t number;
  void operator()(rdmad_endpoint* endpoint) const { forget(endpoint, number); }
};
using Ticket = std::unique_ptr<rdmad_endpoint, Forget>;
}  // namespace sdk

// For one thread at a time. If you drop it, its answer is dropped too.
class PendingCall {
 public:
  // After DEADLINE_EXCEEDED or CANCELLED it can be called again. Any other result ends the call.
  absl::StatusOr<std::string> Wait(Deadline deadline = kNoDeadline);

 private:
  friend class Endpoint;
  explicit PendingCall(sdk::Ticket ticket) : ticket_(std::move(ticket)) {}

  sdk::Ticket ticket_;
};

// A read or a write. One thread may wait while another cancels. If you drop it, it goes on, and
// Endpoint::Flush has its outcome.
class Transfer {
 public:
  // Success means that all the data, and then the notice, have arrived. DEADLINE_EXCEEDED means
  // "not yet", so kNoWait polls. The outcome is the same each time that you ask.
  absl::Status Wait(Deadline deadline = kNoDeadline);
  // It does not wait. The outcome comes soon, and some bytes may have moved by then.
  void Cancel() const;

 private:
  friend class Endpoint;
  explicit Transfer(sdk::Ticket ticket) : ticket_(std::move(ticket)) {}

  sdk::Ticket ticket_;
  std::optional<absl::Status> outcome_;
};

// Dropping it does not revoke it.
class Grant {
 public:
  // Bytes to hand to a peer.
  std::string_view token() const {
    return {reinterpret_cast<const char*>(token_.bytes), sizeof token_.bytes};
  }
  // Once it has succeeded, no byte is read or written through this grant, and a transfer that it
  // cut short fails. It never waits for a peer, and may be called again.
  absl::Status Revoke(Deadline deadline = After(kCallTimeout)) const;

 private:
  friend class Endpoint;
  explicit Grant(rdmad_endpoint* endpoint) : endpoint_(endpoint) {}

  rdmad_endpoint* endpoint_;
  rdmad_token token_{};
};

}  // namespace rdmad
