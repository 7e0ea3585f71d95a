#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "common/rings/attach.h"
#include "sdk/core/error.h"
#include "sdk/core/peer.h"

namespace rdmad::core {

class StreamBackend;

inline constexpr uint32_t kDefaultDepth = 256;
// That of ExchangeResponse.Opened.
inline constexpr uint32_t kExchangeVersion = 2;

// Those with the names of rdmad_options mean what they do there.
struct Options {
  // Checks `path`, and puts it into the request.
  Error SetPath(std::string_view path);

  bool datagrams() const { return request.datagrams != 0; }

  rings::OpenRequest request;  // The core chooses its memory.
  uint32_t flags = 0;
  uint32_t max_message_size = rings::kMaxMessageBytes;
  int64_t spin_ns = RDMAD_DEFAULT_SPIN_NS;
  uint32_t slot_bytes = 4096;  // A longer message is announced, and gets memory of its size.
  std::function<void(const Error&)> on_refusal;
  std::function<void(std::shared_ptr<StreamBackend>)> start_relay;  // Set for a remote endpoint.

  // Set by the gRPC gateway alone, which acts for a client that has its own copy of the core or
  // none:
  //  - A message to a name goes to whoever has that name now.
  //  - Messages wait only in the daemon's memory, so that they count against the client's quota.
  //  - Peers' unread messages are passed to this function, under the endpoint's lock.
  //  - What has been read is what GatewayEndpoint::SetUnread says.
  std::function<void(const Peer&, uint32_t count)> gateway_on_unread;
  bool gateway() const { return gateway_on_unread != nullptr; }
};

inline Error CheckName(const std::string& what, std::string_view name) {
  return IsValidName(name) ? Error()
                           : Error{RDMAD_INVALID_ARGUMENT, InvalidNameMessage(what, name)};
}

inline Error Options::SetPath(std::string_view path) {
  if (path.empty()) return {};
  const size_t slash = path.find('/');
  request.group.Set(path.substr(0, slash));
  if (Error error = CheckName("group name", path.substr(0, slash))) return error;
  if (slash == std::string_view::npos) return {};
  request.name.Set(path.substr(slash + 1));
  return CheckName("member name", path.substr(slash + 1));
}

}  // namespace rdmad::core
