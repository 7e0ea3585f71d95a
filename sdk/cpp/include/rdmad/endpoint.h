// Sends and receives by name, with no rings or buffers to look after.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "dataplane/address/address.h"
#include "rdmad/client.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad {

struct EndpointOptions {
  // Must be named. v1::SERVICE_DATAGRAMS is unreliable, and carries at most one MTU at a time.
  v1::Service service = v1::SERVICE_UNSPECIFIED;
  // The rest are as in v1::OpenEndpointRequest.
  std::string device;
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;  // So many datagrams can wait for Receive; more are dropped.
  std::optional<uint32_t> qkey;
  std::optional<uint32_t> completion_vector;
  std::string blob;
  v1::RouteOptions route;
  os::Clock::duration spin = os::kDefaultSpin;  // How long a wait polls before it sleeps.
};

// A sender or a destination. To reach any UD program, fill in only the address.
struct Peer {
  std::string name;  // Empty if the peer is not a member of the group.
  Address address;   // A datagram does not say its sender's Q_Key, so a stranger is given ours.
};

struct Message {
  std::string data;
  Peer peer;
};

// One thread at a time, except for Interrupt(). Different endpoints need no common lock.
class Endpoint {
 public:
  // `path` is "GROUP/NAME"; or "GROUP", to follow a group without joining it; or empty, for peers
  // by address only. The name appears in the group once the endpoint can receive.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Client& client, std::string_view path,
                                                        const EndpointOptions& options);

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  // Gives posted sends a moment to finish, and writes any failure that no Flush has reported to
  // standard error.
  ~Endpoint();

  // Post, then Flush. For a datagram, success means that it has left, not that it has arrived.
  absl::Status Send(std::string_view name, std::string_view data);
  absl::Status Send(const Peer& peer, std::string_view data);

  // Copies `data` and starts to send it. It waits only while the send ring is full. An error means
  // that this datagram was not sent; what fails later is kept for Flush.
  absl::Status Post(std::string_view name, std::string_view data);
  absl::Status Post(const Peer& peer, std::string_view data);

  // Waits for every posted send, and reports the first failure since the last Flush with the number
  // of others. After DEADLINE_EXCEEDED or CANCELLED, sends are outstanding: call it again.
  absl::Status Flush(Deadline deadline = After(kCallTimeout));

  // Its errors are those of RawEndpoint::Wait.
  absl::StatusOr<Message> Receive(Deadline deadline = kNoDeadline);

  // The largest datagram that this member can be sent: the smaller MTU of the two ends.
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name);

  // See RawEndpoint::Interrupt().
  void Interrupt() noexcept { raw_->Interrupt(); }

  const v1::Endpoint& description() const { return raw_->description(); }

 private:
  struct Destination {
    uint64_t id = rings::kNoPeer;
    uint32_t mtu = 0;
  };
  struct PendingSend {
    Peer peer;
    uint64_t peer_id = rings::kNoPeer;
    uint32_t length = 0;
    int attempts = 0;
  };

  explicit Endpoint(std::unique_ptr<RawEndpoint> raw);

  absl::StatusOr<Destination> Locate(const Peer& peer);
  absl::StatusOr<Destination> LocateStranger(const Address& address);
  void Forget(const Peer& peer, uint64_t id);
  Peer Sender(const rings::Completion& completion);

  void PostSend(uint32_t slot, uint64_t peer_id);
  void PostReceive(uint32_t slot);
  bool Reap();
  void FinishSend(const rings::Completion& completion);
  void Fail(const absl::Status& status, uint64_t sends);
  absl::Status WaitForFreeSlots(size_t slots, Deadline deadline);

  // Send slots come first in the memory, then receive slots. Each holds one MTU.
  uint64_t SendOffset(uint32_t slot) const { return uint64_t{slot} * raw_->mtu(); }
  uint64_t ReceiveOffset(uint32_t slot) const { return (sends_.size() + slot) * raw_->mtu(); }

  std::unique_ptr<RawEndpoint> raw_;
  std::vector<PendingSend> sends_;  // By slot.
  std::vector<uint32_t> free_send_slots_;
  absl::Status first_failure_;
  uint64_t failures_ = 0;
  bool unflushed_ = false;  // A send was posted since Flush last gave a verdict.
  std::array<rings::Completion, 32> batch_;
  // Each keeps its buffer until Receive takes it, so there are never more than the receive depth.
  std::deque<rings::Completion> arrived_;

  absl::flat_hash_map<std::string, Destination> members_;    // By name.
  absl::flat_hash_map<std::string, Destination> strangers_;  // By the address as text.
  absl::flat_hash_map<uint64_t, Peer> senders_;              // By peer id.
  std::deque<std::string> stranger_order_;                   // Oldest first.
};

}  // namespace rdmad
