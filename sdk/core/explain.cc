#include "sdk/core/explain.h"

#include <arpa/inet.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>

namespace rdmad::core {
namespace {

using std::to_string;

std::string Hex(uint64_t number) {
  std::array<char, 16> digits;
  return "0x" +
         std::string(digits.begin(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr);
}

std::string TheDaemon(std::string_view run_directory) {
  return run_directory.empty() ? "the daemon" : "the daemon in " + Quote(run_directory);
}

Error RefusedError(const rings::Completion& completion, const std::string& who) {
  if (completion.opcode == rings::Opcode::kReceive) {
    return {RDMAD_REFUSED,
            "the claim was too short, so the message was refused; claim the announced length"};
  }
  const std::string refused =
      who + " refused a message of " + to_string(completion.length) + " bytes: ";
  if (completion.detail == 0) {
    return {RDMAD_PEER_NO_MEMORY,
            refused +
                "it had room for 0 bytes; send smaller pieces, or check the receiver's size limit "
                "and its daemon's memlock limit"};
  }
  return {
      RDMAD_REFUSED,
      refused + "it takes at most " + to_string(completion.detail) +
          " bytes; send smaller pieces, or raise the receiver's limit (in rdmactl, --max-size)"};
}

Error ExplainCause(const rings::Completion& completion, bool of_messages, const std::string& who) {
  using rings::Cause;
  const std::string detail = to_string(completion.detail);
  switch (completion.cause) {
    case Cause::kNone:
    case Cause::kDevice:
    case Cause::kCancelled:
      break;
    case Cause::kFlushed:
      return {RDMAD_FLUSHED,
              "the request was flushed when the queue was reset, after a device error or by "
              "`rdmactl qp flush`; post it again, and check the link with `rdmactl devices` if "
              "this goes on"};
    case Cause::kUnknownPeer:
      return {RDMAD_UNKNOWN_PEER,
              who + " is not in the address vector, so it has left or restarted; look it up again"};
    case Cause::kUnreachable:
      return UnreachableError(who, "");
    case Cause::kTooLong:
      return of_messages ? MessageTooLongError(completion.length)
                         : DatagramTooLongError(completion.length, completion.detail);
    case Cause::kUnknownRegion:
      return {RDMAD_INVALID_ARGUMENT,
              "the request names a memory region that is deleted or of another protection domain; "
              "give the endpoint's region()"};
    case Cause::kOutOfBounds:
      return {
          RDMAD_INVALID_ARGUMENT,
          "the request reaches outside its memory region; keep offset + length within the region"};
    case Cause::kBufferTooSmall:
      return {RDMAD_INVALID_ARGUMENT,
              "a receive buffer is smaller than the MTU; post at least " + detail + " bytes"};
    case Cause::kWrongService:
      return {RDMAD_INVALID_ARGUMENT,
              who +
                  (of_messages ? " takes datagrams, and this endpoint sends messages"
                               : " takes messages, and this endpoint sends datagrams") +
                  "; use one service at both ends (in rdmactl, --datagram at both or at neither)"};
    case Cause::kRefused:
      return RefusedError(completion, who);
    case Cause::kPeerClosed:
      return PeerClosedError(who);
    case Cause::kTimedOut:
      return {RDMAD_PEER_UNREACHABLE,
              who + " timed out: its daemon did not answer for " + detail +
                  " ms; check that daemon, that it shares our directory, and the path to it with "
                  "`rdmactl ping`"};
    case Cause::kDaemonPaused:
      return {RDMAD_PEER_UNREACHABLE,
              "this host's own daemon did not run for " + detail + " ms, so " + who +
                  " gave its messages up; send again, and find what stopped or froze the daemon"};
    case Cause::kBadToken:
      return BadTokenError();
    case Cause::kExpired:
      return {RDMAD_EXPIRED, "the grant of " + who + " has expired; ask it for a new token"};
    case Cause::kRevoked:
      return {RDMAD_REVOKED, who + " has revoked the grant; ask it for a new token"};
    case Cause::kOutsideGrant:
      return {RDMAD_OUT_OF_RANGE,
              "a range reaches outside the grant of " + who +
                  ", so nothing has moved; count remote offsets from the grant's first byte"};
    case Cause::kAccessDenied:
      return {RDMAD_ACCESS_DENIED, "the grant of " + who +
                                       " is only for reading, or only for writing, and allows no "
                                       "such transfer; ask it for one that does"};
    case Cause::kNotOurGrant:
      return {RDMAD_PERMISSION_DENIED, "the grant of " + who +
                                           " is for another peer, or for an earlier start of this "
                                           "one; ask it for a token of your own"};
    case Cause::kTooManyGrants:
      return {RDMAD_NO_RESOURCES,
              "this user holds its whole quota of grants; revoke some, or raise the daemon's "
              "--quota grants=N"};
    case Cause::kOverloaded:
      return {RDMAD_NO_RESOURCES,
              "the engine has reached its limit of peers; try again once idle ones have been "
              "forgotten, or spread the endpoints over more engines with `rdmad --cpus`"};
  }
  return {RDMAD_DEVICE_ERROR, "the device failed the request with ibv_wc_status " +
                                  to_string(completion.status) + " and its own code " +
                                  Hex(completion.detail) +
                                  "; check the link with `rdmactl devices`, and the daemon's log"};
}

}  // namespace

std::string ToText(const rdmad_address& address) {
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, address.gid, gid.data(), gid.size());
  return std::string(gid.data()) + ",qpn=" + Hex(address.qpn) +
         (address.incarnation != 0 ? " with incarnation " + Hex(address.incarnation) : "");
}

std::string Describe(const Peer& peer) {
  return peer.name.empty() ? "the peer at " + ToText(peer.address) : "peer " + Quote(peer.name);
}

Error ExplainCompletion(const rings::Completion& completion, bool of_messages,
                        const std::string& who) {
  Error error = ExplainCause(completion, of_messages, who);
  error.cause = completion.cause;
  error.maybe_delivered = (completion.flags & rings::kMaybeDelivered) != 0;
  return error;
}

Error UnreachableError(const std::string& who, std::string_view problem) {
  if (problem.empty()) {
    problem = "no route to it could be made; see `rdmactl devices --explain --peer ADDRESS`";
  }
  return {RDMAD_PEER_UNREACHABLE, who + " is unreachable: " + std::string(problem)};
}

Error PeerClosedError(const std::string& who) {
  return {RDMAD_PEER_CLOSED,
          who + " has closed its endpoint, or has died; start it again, then send again",
          rings::Cause::kPeerClosed};
}

Error PeerRestartedError(const std::string& who) {
  return {RDMAD_PEER_RESTARTED, who + " has restarted; send again, by name, to reach the new one"};
}

Error MessageTooLongError(uint64_t size) {
  return {RDMAD_TOO_LONG, "a message of " + to_string(size) + " bytes is above the limit of " +
                              to_string(rings::kMaxMessageBytes) +
                              " bytes; send it in smaller pieces"};
}

Error DatagramTooLongError(uint64_t size, uint32_t mtu) {
  return {RDMAD_TOO_LONG, "a datagram of " + to_string(size) +
                              " bytes is above the MTU towards this peer, " + to_string(mtu) +
                              " bytes; send it in smaller pieces"};
}

Error DatagramsCannotError(const std::string& what) {
  return {RDMAD_INVALID_ARGUMENT, "a datagram endpoint cannot " + what + "; open one for messages"};
}

Error BadTokenError() {
  return {
      RDMAD_BAD_TOKEN,
      "that is not a grant's token, or it has been damaged; pass on all 40 bytes of one unchanged"};
}

Error RingsFailedError(rings::Failure failure) {
  if (failure == rings::Failure::kNameTaken) return {RDMAD_NAME_TAKEN, Describe(failure)};
  if (failure == rings::Failure::kNotAllowed) return {RDMAD_PERMISSION_DENIED, Describe(failure)};
  if (failure != rings::Failure::kDeleted) return {RDMAD_RINGS_FAILED, Describe(failure)};
  return {RDMAD_DAEMON_GONE,
          "the endpoint was deleted, by an operator or because the daemon has stopped; check "
          "`rdmactl status`, then open it again"};
}

Error ResourcesError(const std::string& what) {
  return {RDMAD_NO_RESOURCES, "cannot " + what + ": " + std::strerror(errno) +
                                  "; raise this process's limits (ulimit -n, -u and -v)"};
}

Error ForkedError() {
  return {RDMAD_FORKED,
          "this was opened before the process forked, and belongs to the parent; connect again in "
          "the child"};
}

Error ClosedError() { return {RDMAD_CLOSED, "the endpoint is closed; open another"}; }

Error InterruptedError() { return {RDMAD_INTERRUPTED, "the wait was interrupted"}; }

Error DaemonGoneError(std::string_view run_directory) {
  return {RDMAD_DAEMON_GONE,
          TheDaemon(run_directory) + " has stopped; start it again, then reconnect"};
}

Error NoAnswerError(std::string_view run_directory) {
  return {RDMAD_TIMED_OUT,
          TheDaemon(run_directory) +
              " did not answer in time; check that it is not suspended, and see its log"};
}

}  // namespace rdmad::core
