#include "sdk/core/one_sided.h"

namespace rdmad::core {

Error OneSided::CheckSupported() const {
  if (Error error = self_.CheckWorking()) return error;
  if (self_.options_.datagrams()) return DatagramsCannotError("share, read or write memory");
  if (self_.info_.shares_memory) return {};
  return {RDMAD_FAILED_PRECONDITION,
          "one-sided transfers need shared memory with the daemon, which TCP cannot give; run this "
          "on the daemon's host, or send messages"};
}

void OneSided::Launch() {
  self_.Pump();
  self_.ExpectAnswer();
}

Error OneSided::Share(std::span<std::byte> memory, uint32_t access, const rdmad_peer* peer,
                      int64_t lifetime_ns, rdmad_token& token, Deadline deadline) {
  if (access == 0 || access > (rings::kRead | rings::kWrite))
    return {RDMAD_INVALID_ARGUMENT, "the grant allows nothing; allow reading, writing or both"};
  const int64_t lifetime_ms = lifetime_ns < 0 ? 0 : (lifetime_ns - 1) / 1'000'000 + 1;
  if (lifetime_ns == 0 || lifetime_ms > UINT32_MAX) {
    return {RDMAD_INVALID_ARGUMENT,
            "a grant expires after more than no time and at most 49 days; or give it no expiry"};
  }
  rdmad_address only = peer != nullptr ? peer->address : rdmad_address{};
  if (peer != nullptr && only.incarnation == 0) {
    if (Error error = self_.Resolve(peer->name, only, deadline)) return error;
  }
  Call call(self_);
  Grants::Answer answer;
  if (Error error = CheckSupported()) return error;
  if (Error error = self_.grants_.Share(memory, access, only.incarnation, lifetime_ms, answer))
    return error;
  Launch();
  const auto answered = [&] { return answer->has_value(); };
  if (self_.Await(call, deadline, answered, Endpoint::EndedBy::kNothing) != Waited::kDone)
    return NoAnswerError(self_.run_directory_);
  token = (*answer)->second.Bytes();
  return (*answer)->first;
}

Error OneSided::Revoke(const rdmad_token& bytes, Deadline deadline) {
  const std::optional<Token> token = Token::Parse(std::as_bytes(std::span(bytes.bytes)));
  if (!token) return BadTokenError();
  Call call(self_);
  // Success would tell the caller that the memory is safe.
  if (!self_.incarnations_.contains(token->incarnation)) {
    return {RDMAD_BAD_TOKEN, "the token is another endpoint's; revoke it where it was made"};
  }
  self_.grants_.Revoke(*token);
  Launch();
  const Waited waited = self_.Await(
      call, deadline, [&] { return !self_.grants_.Holds(*token) && self_.ending_ == nullptr; },
      Endpoint::EndedBy::kSignals);
  if (waited == Waited::kDone) return {};
  return waited == Waited::kTimedOut ? NoAnswerError(self_.run_directory_) : InterruptedError();
}

Error OneSided::Start(const rdmad_transfer_request& request, uint32_t access, uint64_t& transfer) {
  const Call call(self_);
  if (Error error = CheckSupported()) return error;
  if (Error error = self_.transfers_.Start(request, access, transfer)) return error;
  Launch();
  return {};
}

Error OneSided::Await(uint64_t transfer, Deadline deadline) {
  Call call(self_);
  return AwaitOutcome(call, transfer, deadline, /*claim=*/true);
}

Error OneSided::Peek(uint64_t transfer, Deadline deadline) {
  Call call(self_);
  return AwaitOutcome(call, transfer, deadline, /*claim=*/false);
}

Error OneSided::AwaitOutcome(Call& call, uint64_t transfer, Deadline& deadline, bool claim) {
  std::optional<Error> outcome;
  const Waited waited = self_.Await(call, deadline, [&] {
    outcome = claim ? self_.transfers_.Claim(transfer) : self_.transfers_.Peek(transfer);
    return outcome.has_value();
  });
  if (waited == Waited::kDone) return *std::move(outcome);
  return waited == Waited::kTimedOut ? self_.transfers_.ExplainWait(transfer) : InterruptedError();
}

void OneSided::Cancel(uint64_t transfer) {
  const Call call(self_);
  self_.transfers_.Cancel(transfer);
  self_.Resume();
}

void OneSided::Forget(uint64_t transfer) {
  const Call call(self_);
  self_.transfers_.Forget(transfer);
}

}  // namespace rdmad::core
