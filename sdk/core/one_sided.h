#pragma once

#include "sdk/core/endpoint.h"

namespace rdmad::core {

// The calls for grants and transfers, which rdmad/rdmad.h describes. It only borrows the endpoint.
// Safe from any thread.
class OneSided {
 public:
  explicit OneSided(Endpoint& endpoint) : self_(endpoint) {}

  // `peer` may be null.
  Error Share(std::span<std::byte> memory, uint32_t access, const rdmad_peer* peer,
              int64_t lifetime_ns, rdmad_token& token, Deadline deadline);
  Error Revoke(const rdmad_token& token, Deadline deadline);

  Error Start(const rdmad_transfer_request& request, uint32_t access, uint64_t& transfer);
  Error Await(uint64_t transfer, Deadline deadline);
  Error Peek(uint64_t transfer, Deadline deadline);
  void Cancel(uint64_t transfer);
  void Forget(uint64_t transfer);

 private:
  using Call = Endpoint::Call;
  using Waited = Endpoint::Waited;

  Error CheckSupported() const;
  Error AwaitOutcome(Call& call, uint64_t transfer, Deadline& deadline, bool claim);
  // Passes on what has just been posted.
  void Launch();

  Endpoint& self_;
};

}  // namespace rdmad::core
