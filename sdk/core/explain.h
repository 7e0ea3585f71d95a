// The words for what can go wrong.
#pragma once

#include <string>
#include <string_view>

#include "sdk/core/error.h"
#include "sdk/core/peer.h"

namespace rdmad::core {

std::string ToText(const rdmad_address& address);
// As in `peer "cache"`, or with its address if it has no name.
std::string Describe(const Peer& peer);

// For a request that has failed. `who` is its peer. It is silent about delivery.
Error ExplainCompletion(const rings::Completion& completion, bool of_messages,
                        const std::string& who);
// `problem` is the vector's word on it, and may be empty.
Error UnreachableError(const std::string& who, std::string_view problem);
Error PeerClosedError(const std::string& who);
Error PeerRestartedError(const std::string& who);
Error MessageTooLongError(uint64_t size);
Error DatagramTooLongError(uint64_t size, uint32_t mtu);

Error DatagramsCannotError(const std::string& what);
Error BadTokenError();
Error RingsFailedError(rings::Failure failure);
// For a system call that has just failed for want of something.
Error ResourcesError(const std::string& what);
Error ForkedError();
Error ClosedError();
Error InterruptedError();
Error DaemonGoneError(std::string_view run_directory);
Error NoAnswerError(std::string_view run_directory);

}  // namespace rdmad::core
