// Sends and receives by name, with no rings or buffers to look after.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "rdmad/client.h"
#include "rdmad/endpoint_options.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad {

namespace sdk {
class Carrier;
}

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
  // Closes it, and writes any failure that no call has reported to standard error.
  ~Endpoint();

  // Gives posted sends the options' `linger` to finish, leaves the group, and returns as Flush
  // does. Messages that were not received are dropped. Other calls then give FAILED_PRECONDITION.
  absl::Status Close();

  // After the daemon has died, or after Close: opens the same path again, as a new incarnation. It
  // waits while the daemon or the directory is away, or the old member has yet to leave. Messages
  // that had arrived are kept for Receive, and failed sends for Flush.
  absl::Status Reopen(Deadline deadline = After(kCallTimeout));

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
  absl::Status Flush(std::optional<Deadline> deadline = {});

  // Its errors are those of RawEndpoint::Wait.
  absl::StatusOr<Message> Receive(Deadline deadline = kNoDeadline);
  // With no copy. The data lasts until the next call of either, or of Close or Reopen.
  absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline = kNoDeadline);

  // With confirm_receives: lets the senders of all that Receive has returned hear of success. Once
  // it returns, the endpoint may close.
  absl::Status Confirm();

  // The largest datagram that this member can be sent: the smaller MTU of the two ends.
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name);

  // These two are as of the last send, Flush or Receive.
  SendTotals totals() const;
  // The size of the large messages that have begun to arrive and are not complete.
  uint64_t arriving_bytes() const;

  // For epoll, level-triggered. Before each wait, call Receive(kNoWait) until it gives
  // DEADLINE_EXCEEDED; this then becomes readable when there is reason to call it again. Never read
  // it. Reopen changes it, and it is -1 while the endpoint is closed.
  int descriptor() const;

  // Ends the present wait or the next with CANCELLED. Safe from any thread and from a signal
  // handler.
  void Interrupt() noexcept;

  const v1::Endpoint& description() const { return description_; }
  const Client& client() const { return client_; }

 private:
  Endpoint(Client client, std::string_view path, EndpointOptions options);

  absl::Status OpenCarrier();
  absl::StatusOr<sdk::Carrier*> carrier() const;
  absl::Status Transmit(const Peer& peer, size_t size, Fill fill, std::optional<Deadline> deadline,
                        bool wait);
  absl::Status CheckName(std::string_view name) const;

  Client client_;
  const std::string path_;
  const EndpointOptions options_;
  v1::Endpoint description_;

  std::atomic<sdk::Carrier*> carrier_ = nullptr;  // Owned. Null while closed.
  std::atomic<int> interrupting_ = 0;             // Calls that may be using it.
  std::atomic<bool> interrupted_ = false;         // While it was null.

  // From before the last Close or Reopen.
  std::deque<Message> kept_;
  Message viewed_;
  absl::Status unreported_;
  SendTotals last_totals_;
};

}  // namespace rdmad
