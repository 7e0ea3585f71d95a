// Sends and receives by name, with no rings or buffers to look after.
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "rdmad/client.h"
#include "rdmad/endpoint_options.h"
#include "rdmad/pending.h"
#include "rdmad/raw_endpoint.h"
#include "rdmad/rdmad.h"

namespace rdmad {

namespace sdk {
class MessageViews;
class Relay;
}  // namespace sdk

// A sender or a destination. To reach any UD program with datagrams, fill in only the address.
struct Peer {
  std::string name;  // Empty if the peer is not a member of the group.
  // A datagram does not say its sender's Q_Key, so a stranger is given ours. For messages, an
  // address with an incarnation wins over the name, so an answer never goes to a successor.
  Address address;
};

// A parameter that takes a Peer or a member's name.
class PeerOrName {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  PeerOrName(const Peer& peer) : given_(&peer) {}
  PeerOrName(const std::convertible_to<std::string_view> auto& name)
      : named_{.name = std::string(std::string_view(name))} {}
  // NOLINTEND(google-explicit-constructor)
  const Peer& get() const { return given_ != nullptr ? *given_ : named_; }

 private:
  const Peer* given_ = nullptr;
  Peer named_;
};

struct Message {
  std::string data;
  Peer peer;
  uint64_t tag = 0;
  uint64_t call = 0;  // It is 0 unless the sender waits for Reply.
};

struct MessageView {
  std::string_view data;
  Peer peer;
  uint64_t tag = 0;
  uint64_t call = 0;
};

struct Received {
  size_t size = 0;  // So many bytes have been written, from the buffer's start.
  Peer peer;
  uint64_t tag = 0;
  uint64_t call = 0;
};

// Which messages a receive wants. What is left out matches all.
struct Match {
  std::optional<Peer> peer;
  std::optional<uint64_t> tag;
};

struct GrantOptions {
  bool read = false;
  bool write = false;
  std::optional<Peer> peer;  // Without one, it is for whoever has the token.
  Deadline::duration lifetime = Deadline::duration::max();
};

using Range = rdmad_range;  // {local offset, remote offset, length}

// A message of up to 64 KiB, which the peer gets after a transfer's data.
struct Notice {
  std::string_view data;
  uint64_t tag = 0;
};

// Since the endpoint was opened. A send that Post itself refuses is in none of them.
struct SendTotals {
  uint64_t posted = 0;
  uint64_t succeeded = 0;
  uint64_t succeeded_bytes = 0;
  uint64_t failed = 0;
  uint64_t maybe_delivered = 0;  // Of those that failed.
  uint64_t first_failed = 0;     // Counted from 1 in the order of posting; 0 if none has.
};

// Safe from any number of threads. No call but ReceiveInto waits past its deadline, whatever the
// daemon does.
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

  // Stops accepting messages, gives posted sends the options' `linger` to finish, leaves the group,
  // and returns as Flush does. Receive still returns what had been accepted; other calls then give
  // FAILED_PRECONDITION. The senders of messages that are unread at the destructor are told.
  absl::Status Close();

  // After the daemon has died, or after Close: opens the same path again, as a new incarnation. It
  // waits while the daemon or the directory is away, or the old member has yet to leave. Messages
  // that had arrived are kept for Receive, and failed sends for Flush. It does nothing to an
  // endpoint that works.
  absl::Status Reopen(Deadline deadline = After(kCallTimeout));

  // Waits for this message alone, and success means that the receiver has it. For a datagram it is
  // Post and then Flush, and success means that it has left.
  absl::Status Send(std::string_view name, std::string_view data,
                    std::optional<Deadline> deadline = {});
  absl::Status Send(const Peer& peer, std::string_view data, std::optional<Deadline> deadline = {});

  // Copies `data` and starts to send it. It waits for room only while this peer has send_depth
  // messages or 64 MiB outstanding. One that still needs the daemon at its deadline is kept, and
  // goes later. An error means that nothing was sent; what fails later is kept for Flush, or for
  // the next message to that peer if the peer is lost.
  absl::Status Post(std::string_view name, std::string_view data,
                    std::optional<Deadline> deadline = {});
  absl::Status Post(const Peer& peer, std::string_view data, std::optional<Deadline> deadline = {});
  // As Post, but `fill` writes straight into the memory that the daemon reads.
  absl::Status PostInPlace(const Peer& peer, size_t size, Fill fill,
                           std::optional<Deadline> deadline = {});

  // As Send and Post, with a tag for ReceiveMatching. Those give the tag 0.
  absl::Status SendTagged(const PeerOrName& peer, uint64_t tag, std::string_view data,
                          std::optional<Deadline> deadline = {});
  absl::Status PostTagged(const PeerOrName& peer, uint64_t tag, std::string_view data,
                          std::optional<Deadline> deadline = {});

  // Zeroed memory that Send and Post may read in place, so leave a message's bytes unchanged until
  // it has its outcome. You may drop it at any time, and it can outlast the endpoint.
  absl::StatusOr<std::shared_ptr<char>> Allocate(size_t size,
                                                 Deadline deadline = After(kCallTimeout));

  // The same with a new mapping of all of your own memfd, which must have F_SEAL_SHRINK.
  absl::StatusOr<std::shared_ptr<char>> Adopt(int memfd, Deadline deadline = After(kCallTimeout));

  // Waits for every posted send and transfer, and reports the first failure since the last Flush
  // with the number of others. After DEADLINE_EXCEEDED or CANCELLED, sends are outstanding: call it
  // again.
  absl::Status Flush(std::optional<Deadline> deadline = {});

  // Gives up on the outstanding messages to one peer, and returns their number. No later call
  // reports them. It does not wait.
  absl::StatusOr<uint64_t> Abandon(std::string_view name);
  absl::StatusOr<uint64_t> Abandon(const Peer& peer);

  // Its errors are those of RawEndpoint::Wait.
  absl::StatusOr<Message> Receive(Deadline deadline = kNoDeadline);
  // With no copy of a large message. The data lasts until this thread's next call of either.
  absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline = kNoDeadline);
  // A message that does not fit stays, and gives an error with its size. In Allocate's memory a
  // large one lands with no copy; see rdmad_recv_into.
  absl::StatusOr<Received> ReceiveInto(std::span<char> buffer, Deadline deadline = kNoDeadline);

  // As Receive and ReceiveInto, for the oldest message that matches. The others keep their order.
  absl::StatusOr<Message> ReceiveMatching(const Match& match, Deadline deadline = kNoDeadline);
  absl::StatusOr<Received> ReceiveMatchingInto(const Match& match, std::span<char> buffer,
                                               Deadline deadline = kNoDeadline);

  // Sends a request, which the peer receives as a message with a `call`, and returns its answer.
  // After a failure a late answer is dropped.
  absl::StatusOr<std::string> Call(const PeerOrName& peer, std::string_view data,
                                   Deadline deadline = kNoDeadline);
  // For many calls from one thread. It waits only for room, as Post does.
  absl::StatusOr<PendingCall> StartCall(const PeerOrName& peer, std::string_view data,
                                        Deadline deadline = kNoDeadline);
  // `request` is what any receive has returned. It waits only for room, and a caller that has gone
  // is no error.
  absl::Status Reply(const auto& request, std::string_view data, Deadline deadline = kNoDeadline) {
    return ReplyTo(request.peer, request.call, data, deadline);
  }

  // Lets peers read or write some memory of one Allocate or Adopt. docs/transfers.md explains these
  // three, and ReasonOf tells their errors apart.
  absl::StatusOr<Grant> Share(std::span<char> memory, const GrantOptions& options,
                              Deadline deadline = After(kCallTimeout));
  // These start a transfer of up to 65,536 ranges, and never wait. Memory that is not Allocate's or
  // Adopt's is copied as it goes, and must stay until the transfer has its outcome.
  absl::StatusOr<Transfer> Write(const PeerOrName& peer, std::string_view token,
                                 std::span<const char> memory, std::span<const Range> ranges,
                                 std::optional<Notice> notice = {});
  absl::StatusOr<Transfer> Read(const PeerOrName& peer, std::string_view token,
                                std::span<char> memory, std::span<const Range> ranges,
                                std::optional<Notice> notice = {});

  // With confirm_receives: lets the senders of all that Receive has returned hear of success. Once
  // it returns, the endpoint may close.
  absl::Status Confirm(Deadline deadline = kNoDeadline);

  // The largest datagram that this member can be sent: the smaller MTU of the two ends.
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name,
                                      Deadline deadline = After(kCallTimeout));

  SendTotals totals() const;
  // The size of the large messages that have begun to arrive and are not complete.
  uint64_t arriving_bytes() const;

  // For epoll, level-triggered. Before each wait, call Receive(kNoWait) until it gives
  // DEADLINE_EXCEEDED; this then becomes readable when there is reason to call it again. Never read
  // it. It is -1 while the endpoint is closed, and otherwise always the same.
  int descriptor() const;

  // Ends one present wait, or the next, with CANCELLED. Safe from a signal handler.
  void Interrupt() noexcept;

  // These two change with Reopen. An earlier description stays valid.
  const v1::Endpoint& description() const;
  Client client() const;

 private:
  Endpoint(Client client, EndpointOptions options);

  absl::Status OpenHandle(std::string_view path);
  void StartRelay(rdmad_relay* relay);
  absl::Status Translate(int result) const;
  int64_t SendTimeout(std::optional<Deadline> deadline) const;
  rdmad_peer ToC(const Peer& peer, std::string& escaped) const;
  absl::Status ReplyTo(const Peer& caller, uint64_t call, std::string_view data, Deadline deadline);
  absl::StatusOr<Transfer> StartTransfer(decltype(&rdmad_read) start, const Peer& peer,
                                         std::string_view token, std::span<const char> memory,
                                         std::span<const Range> ranges,
                                         std::optional<Notice> notice);
  absl::Status Take(absl::FunctionRef<int(int64_t)> receive, Deadline deadline);
  rdmad_info Info() const;

  const EndpointOptions options_;
  const bool remote_;
  const pid_t process_;
  const std::unique_ptr<sdk::MessageViews> views_;
  rdmad_endpoint* handle_ = nullptr;
  v1::OpenEndpointRequest remote_request_;
  std::atomic<bool> closed_ = false;
  mutable std::atomic<bool> has_descriptor_ = false;

  mutable std::mutex mutex_;  // For the rest.
  Client client_;
  mutable std::list<v1::Endpoint> descriptions_;  // One for each opening that was asked about.
  std::list<std::unique_ptr<sdk::Relay>> relays_;
};

}  // namespace rdmad
