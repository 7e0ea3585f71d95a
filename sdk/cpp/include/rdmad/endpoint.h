// Sends and receives by name, with no rings or buffers to look after.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "dataplane/address/address.h"
#include "rdmad/client.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad {

struct EndpointOptions {
  // Messages are reliable, ordered for each peer, and 0 bytes to 1 GiB. v1::SERVICE_DATAGRAMS is
  // unreliable, and carries at most one MTU at a time.
  v1::Service service = v1::SERVICE_MESSAGES;
  // These are as in v1::OpenEndpointRequest.
  std::string device;
  uint32_t send_depth = 0;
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
  // Hears why a message was refused. It must not call the endpoint, and can run on the thread of a
  // sender in this process.
  std::function<void(const absl::Status&)> on_refusal;
  os::Clock::duration linger = std::chrono::seconds(15);  // The destructor's longest wait.
};

// A sender or a destination. To reach any UD program with datagrams, fill in only the address.
struct Peer {
  std::string name;  // Empty if the peer is not a member of the group.
  // A datagram does not say its sender's Q_Key, so a stranger is given ours. For messages, an
  // address with an incarnation wins over the name, so an answer never goes to a successor.
  Address address;
};

struct Message {
  std::string data;
  Peer peer;
};

struct MessageView {
  std::string_view data;
  Peer peer;
};

// Since the endpoint was opened. A send that Post itself refuses is in none of them.
struct SendTotals {
  uint64_t posted = 0;
  uint64_t succeeded = 0;
  uint64_t succeeded_bytes = 0;
  // The rest are for messages only.
  uint64_t failed = 0;
  uint64_t maybe_delivered = 0;  // Of those that failed.
  uint64_t first_failed = 0;     // Counted from 1 in the order of posting; 0 if none has.
};

// One thread at a time, except for Interrupt(). Different endpoints need no common lock.
//
// With no deadline given, a message waits for as long as its receiver lives, and a datagram for
// kCallTimeout. The error of a message says "not delivered" or "unknown whether it was delivered".
class Endpoint {
 public:
  // Writes a whole payload. It must not call the endpoint.
  using Fill = absl::FunctionRef<void(std::span<char>)>;

  // `path` is "GROUP/NAME"; or "GROUP", to follow a group without joining it; or empty, for peers
  // by address only. The name appears in the group once the endpoint can receive. A remote
  // client gets messages only, through gRPC; docs/sdk.md says what differs.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Client& client, std::string_view path,
                                                        const EndpointOptions& options = {});

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  // Gives posted sends a while to finish, and writes any failure that no Flush has reported to
  // standard error.
  virtual ~Endpoint() = default;

  // Waits for this message alone, and success means that the receiver has it. For a datagram it is
  // Post and then Flush, and success means that it has left.
  absl::Status Send(std::string_view name, std::string_view data,
                    std::optional<Deadline> deadline = {});
  absl::Status Send(const Peer& peer, std::string_view data, std::optional<Deadline> deadline = {});

  // Copies `data` and starts to send it. It waits only while the send ring is full, or this peer
  // has 64 MiB outstanding. An error means that nothing was sent; what fails later is kept for
  // Flush. Once a peer is lost, the next message to it fails too, unless Flush has told of the
  // loss.
  absl::Status Post(std::string_view name, std::string_view data,
                    std::optional<Deadline> deadline = {});
  absl::Status Post(const Peer& peer, std::string_view data, std::optional<Deadline> deadline = {});
  // As Post, but `fill` writes straight into the memory that the daemon reads.
  absl::Status PostInPlace(const Peer& peer, size_t size, Fill fill,
                           std::optional<Deadline> deadline = {});

  // Waits for every posted send, and reports the first failure since the last Flush with the number
  // of others. After DEADLINE_EXCEEDED or CANCELLED, sends are outstanding: call it again.
  virtual absl::Status Flush(std::optional<Deadline> deadline = {}) = 0;

  // Its errors are those of RawEndpoint::Wait.
  absl::StatusOr<Message> Receive(Deadline deadline = kNoDeadline);
  // With no copy. The data lasts until the next call of either.
  virtual absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline = kNoDeadline) = 0;

  // With confirm_receives: lets the senders of all that Receive has returned hear of success. Once
  // it returns, the endpoint may close.
  virtual absl::Status Confirm() = 0;

  // The largest datagram that this member can be sent: the smaller MTU of the two ends.
  virtual absl::StatusOr<uint32_t> MtuTowards(std::string_view name) = 0;

  // These two are as of the last send, Flush or Receive.
  virtual SendTotals totals() const = 0;
  // The size of the large messages that have begun to arrive and are not complete.
  virtual uint64_t arriving_bytes() const = 0;

  // See RawEndpoint::Interrupt().
  virtual void Interrupt() noexcept { raw_->Interrupt(); }

  virtual const v1::Endpoint& description() const { return raw_->description(); }

 protected:
  struct Outgoing {
    const Peer& peer;
    size_t size;
    Fill fill;
    std::optional<Deadline> deadline;
    bool wait;  // For the outcome, as Send does.
  };

  // Null for a remote endpoint.
  explicit Endpoint(std::unique_ptr<RawEndpoint> raw) : raw_(std::move(raw)) {}

  RawEndpoint& raw() const { return *raw_; }

 private:
  virtual absl::Status Transmit(const Outgoing& outgoing) = 0;
  // Gives back the memory of the last ReceiveInPlace.
  virtual void ReleaseView() = 0;

  std::unique_ptr<RawEndpoint> raw_;
};

}  // namespace rdmad
