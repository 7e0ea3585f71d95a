#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/os/spin_wait.h"
#include "common/rings/entries.h"
#include "rdmad/v1/endpoints.pb.h"

namespace rdmad {

struct EndpointOptions {
  // Messages are reliable, ordered for each peer, and 0 bytes to 1 GiB. v1::SERVICE_DATAGRAMS is
  // unreliable, and carries at most one MTU at a time.
  v1::Service service = v1::SERVICE_MESSAGES;
  // These are as in v1::OpenEndpointRequest.
  std::string device;
  uint32_t send_depth = 0;  // For messages, it is for each peer.
  // About so many can wait for Receive. More messages are held back; more datagrams are dropped.
  uint32_t receive_depth = 0;
  std::optional<uint32_t> qkey;
  std::optional<uint32_t> completion_vector;
  std::string blob;
  v1::RouteOptions route;
  os::Clock::duration spin = os::kDefaultSpin;  // How long a wait polls before it sleeps.

  // The rest are for messages only.
  bool confirm_receives = false;  // A sender hears of success only after Confirm.
  uint32_t max_message_size = rings::kMaxMessageBytes;  // A larger one is refused.
  // Hears why a message was refused. It must not call the endpoint, and can run on any thread.
  std::function<void(const absl::Status&)> on_refusal;
  os::Clock::duration linger = std::chrono::seconds(15);  // The destructor's longest wait.

  // If the daemon dies, it opens again by itself, as with Reopen. New calls wait meanwhile.
  bool reconnect = false;
};

}  // namespace rdmad
