#include "sdk/cpp/explain.h"

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sdk/cpp/process.h"

namespace rdmad::sdk {
namespace {

absl::Status RefusedError(const rings::Completion& completion) {
  if (completion.opcode == rings::Opcode::kReceive) {
    return absl::OutOfRangeError(
        "the claim was too short, so the message was refused; claim the announced length");
  }
  const std::string refused =
      absl::StrCat("the receiver refused a message of ", completion.length, " bytes: ");
  if (completion.detail == 0) {
    return absl::ResourceExhaustedError(
        refused +
        "it had room for 0 bytes; send smaller pieces, or check the receiver's size limit and its "
        "daemon's memlock limit");
  }
  return absl::OutOfRangeError(absl::StrCat(
      refused, "it takes at most ", completion.detail,
      " bytes; send smaller pieces, or raise the receiver's limit (in rdmactl, --max-size)"));
}

}  // namespace

absl::Status ExplainCause(const RawEndpoint& raw, const rings::Completion& completion) {
  using rings::Cause;
  switch (completion.cause) {
    case Cause::kNone:
      if (completion.status == 0) return absl::OkStatus();
      break;
    case Cause::kDevice:
      break;
    case Cause::kFlushed:
      if (const rings::Failure failure = raw.failure(); failure != rings::Failure::kNone) {
        return absl::AbortedError(rings::Describe(failure));
      }
      return absl::AbortedError(
          "the request was flushed when the queue was reset after a device error; post it again, "
          "and check the link with `rdmactl devices` if this goes on");
    case Cause::kUnknownPeer:
      return absl::NotFoundError(
          "the peer is not in the address vector, so it has left or restarted; look it up again");
    case Cause::kUnreachable: {
      const absl::StatusOr<v1::Entry> entry = raw.DescribePeer(completion.peer);
      return absl::UnavailableError(absl::StrCat(
          "the peer is unreachable: ",
          entry.ok() && !entry->problem().empty()
              ? entry->problem()
              : "no route to it could be made; see `rdmactl devices --explain --peer ADDRESS`"));
    }
    case Cause::kTooLong:
      if (raw.carries_messages()) return MessageTooLongError(completion.length);
      return absl::InvalidArgumentError(absl::StrCat(
          "a datagram of ", completion.length, " bytes is above the MTU towards this peer, ",
          completion.detail, " bytes; send it in smaller pieces"));
    case Cause::kUnknownRegion:
      return absl::InvalidArgumentError(
          "the request names a memory region that is deleted or of another protection domain; give "
          "the endpoint's region()");
    case Cause::kOutOfBounds:
      return absl::OutOfRangeError(
          "the request reaches outside its memory region; keep offset + length within the region");
    case Cause::kBufferTooSmall:
      return absl::InvalidArgumentError(absl::StrCat(
          "a receive buffer is smaller than the MTU; post at least ", completion.detail, " bytes"));
    case Cause::kWrongService:
      return absl::InvalidArgumentError(absl::StrCat(
          raw.carries_messages() ? "the peer takes datagrams, and this endpoint sends messages"
                                 : "the peer takes messages, and this endpoint sends datagrams",
          "; use one service at both ends (in rdmactl, --datagram at both or at neither)"));
    case Cause::kRefused:
      return RefusedError(completion);
    case Cause::kPeerClosed:
      return PeerClosedError("the peer");
    case Cause::kTimedOut:
      return PeerTimedOutError("the peer", completion.detail);
    case Cause::kOverloaded:
      return absl::ResourceExhaustedError(
          "the engine has reached its limit of peers; try again once idle ones have been "
          "forgotten, or spread the endpoints over more engines with `rdmad --cpus`");
  }
  return absl::InternalError(
      absl::StrCat("the device failed the request with ibv_wc_status ", completion.status,
                   " and its own code 0x", absl::Hex(completion.detail),
                   "; check the link with `rdmactl devices`, and the daemon's log"));
}

absl::Status NeedsSharedMemoryError(const std::string& what) {
  return absl::FailedPreconditionError(
      what +
      " needs shared memory with the daemon, which TCP cannot give; run this on the daemon's host, "
      "without --server or RDMAD_SERVER");
}

absl::Status FromC(int result) {
  // A copy of a status allocates nothing, and these two are the everyday ones of a batch.
  static const auto& timed_out =
      *new absl::Status(absl::DeadlineExceededError("nothing arrived before the deadline"));
  static const auto& full = *new absl::Status(absl::ResourceExhaustedError(
      "the ring has no room for these requests, and none was posted; take completions first, or "
      "open the endpoint with a greater depth"));
  if (result >= 0) return absl::OkStatus();
  const absl::string_view message = rdmad_last_error();
  switch (static_cast<rdmad_status>(result)) {
    case RDMAD_TIMED_OUT:
      return message == timed_out.message() ? timed_out : absl::DeadlineExceededError(message);
    case RDMAD_RING_FULL:
      return full;
    case RDMAD_INTERRUPTED:
      return absl::CancelledError(message);
    case RDMAD_NOT_RUNNING:
    case RDMAD_DAEMON_GONE:
      return absl::UnavailableError(message);
    case RDMAD_PERMISSION_DENIED:
      return absl::PermissionDeniedError(message);
    case RDMAD_FORKED:
      return CheckNotForked();
    case RDMAD_RINGS_FAILED:
      return absl::AbortedError(message);
    case RDMAD_INVALID_ARGUMENT:
      return absl::InvalidArgumentError(message);
    case RDMAD_NOT_FOUND:
      return absl::NotFoundError(message);
    case RDMAD_NO_RESOURCES:
      return absl::ResourceExhaustedError(message);
    default:
      return absl::FailedPreconditionError(message);
  }
}

absl::Status ClosedError() {
  return absl::FailedPreconditionError("the endpoint is closed; reopen it, or open another");
}

absl::Status MessageTooLongError(uint64_t size) {
  return absl::InvalidArgumentError(
      absl::StrCat("a message of ", size, " bytes is above the limit of ", rings::kMaxMessageBytes,
                   " bytes; send it in smaller pieces"));
}

absl::Status SendsUnfinishedError(size_t outstanding) {
  return absl::DeadlineExceededError(absl::StrCat(
      outstanding,
      " sends did not finish in time; check that the receiver is reading, or allow more time"));
}

absl::Status NothingToConfirmError() {
  return absl::FailedPreconditionError(
      "this endpoint's senders do not wait for Confirm; open it with confirm_receives");
}

absl::Status PeerClosedError(const std::string& who) {
  return absl::FailedPreconditionError(
      who + " has closed its endpoint, or has died; start it again, then send again");
}

absl::Status PeerTimedOutError(const std::string& who, uint32_t milliseconds) {
  return absl::UnavailableError(
      absl::StrCat(who, " timed out: its daemon did not answer for ", milliseconds,
                   " ms; check that daemon, and the path to it with `rdmactl ping`"));
}

absl::Status PeerRestartedError(const std::string& who) {
  return absl::AbortedError(who + " has restarted; send again, by name, to reach the new one");
}

absl::Status NotDelivered(const absl::Status& cause) {
  return {cause.code(), absl::StrCat(cause.message(), " (not delivered)")};
}

absl::Status MaybeDelivered(const absl::Status& cause) {
  return {cause.code(), absl::StrCat(cause.message(), " (unknown whether it was delivered)")};
}

void SendFailures::Add(uint64_t number, absl::Status failure, bool maybe_delivered) {
  if (count_++ == 0 || number < first_number_) {
    first_ = std::move(failure);
    first_number_ = number;
  }
  if (maybe_delivered) ++maybe_delivered_;
}

absl::Status SendFailures::Summary() const {
  if (count_ <= 1) return first_;
  return {first_.code(), absl::StrCat(first_.message(), " (", count_, " sends failed, of which ",
                                      maybe_delivered_, " may have arrived)")};
}

void WarnOfFailedSends(const absl::Status& first) {
  std::fprintf(stderr, "rdmad: an endpoint was closed with failed sends: %s\n",
               std::string(first.message()).c_str());
}

}  // namespace rdmad::sdk
