// How daemons reach each other: the directory relays their messages. Most daemons listen on no TCP
// port, and the fabric may be the very thing that is being set up or tested.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace rdmad::directory {

class Subscription;

// Names that no client can give, and that ListGroups leaves out. A feed watches a channel as it
// does a group. Only its own node may listen to a channel with the first prefix.
inline constexpr char kHiddenPrefix = '~';
inline constexpr char kSharedPrefix[] = "~~";
inline constexpr char kSecretGroup[] = "~~secret";

inline std::string NodeChannel(const std::string& node) { return kHiddenPrefix + node; }
inline bool IsChannel(const std::string& name) {
  return name.starts_with(kHiddenPrefix) && name != kSecretGroup;
}

struct RelayMessage {
  static constexpr size_t kMaxPayloadBytes = 65 << 10;

  std::string channel;
  std::string kind;     // A name, which tells a channel's listeners whose message it is.
  std::string payload;  // Untrusted.
  std::string node;     // The sender, which Send fills in.
};

// A message reaches those who listen to its channel just then, and is not stored. So it can be
// lost, and its sender must repeat it. Safe from any thread.
class Relay {
 public:
  // It must be quick, and must not call the directory.
  using Listener = std::function<void(const RelayMessage&)>;

  virtual ~Relay() = default;

  // It may wait a few seconds for the network.
  virtual absl::Status Send(std::span<const RelayMessage> messages) = 0;
  virtual std::unique_ptr<Subscription> Listen(const std::string& channel, Listener listener) = 0;
};

}  // namespace rdmad::directory
