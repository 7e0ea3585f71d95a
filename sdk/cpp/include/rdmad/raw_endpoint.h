// The batch interface: an endpoint whose buffers and requests are the caller's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "common/os/mapping.h"
#include "common/os/spin_wait.h"
#include "rdmad/client.h"
#include "rdmad/endpoint_options.h"
#include "rdmad/mapped_rings.h"

namespace rdmad {

// More memory for an endpoint's requests. It lasts until DeleteRegion, or until the endpoint
// closes.
struct Region {
  uint64_t handle = 0;
  os::Mapping memory;
};

// Memory that one endpoint's requests can name, and that its daemon reads and writes in place. It
// may outlive the endpoint. If it goes while a request names it, the daemon keeps its side until
// the endpoint closes.
class Buffer {
 public:
  Buffer() = default;

  std::span<std::byte> bytes() const {
    return state_ ? state_->region.memory.bytes() : std::span<std::byte>();
  }
  std::byte* data() const { return bytes().data(); }
  size_t size() const { return bytes().size(); }

 private:
  friend class RawEndpoint;

  struct State {
    ~State();

    Client client;
    uint64_t endpoint;  // Its incarnation.
    Region region;
  };

  std::unique_ptr<State> state_;
};

// The bytes must not change, or for a receive be read, until the request has completed.
struct SendRequest {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;
  uint32_t length = 0;
  uint64_t peer = rings::kNoPeer;  // An entry's peer_id, or the `peer` of a member's message.
  uint64_t user_data = 0;          // Comes back in the completion.
  uint8_t flags = rings::kSignalled;
  uint32_t immediate = 0;
};

struct ReceiveRequest {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;
  uint32_t length = 0;
  uint64_t user_data = 0;
  uint8_t flags = 0;
};

// One thread at a time, except for Interrupt(). Different endpoints need no common lock, also when
// they share a client. docs/rings.md gives the rules of requests and completions.
class RawEndpoint {
 public:
  // `path` is as in Endpoint::Open, but the name is published only by Join: post receives first.
  static absl::StatusOr<std::unique_ptr<RawEndpoint>> OpenAs(const Client& client,
                                                             std::string_view path,
                                                             const EndpointOptions& options = {});
  // Nothing is posted, so messages wait and datagrams are dropped until the caller posts receives.
  // To lose none, set the request's join_later, post them, and then call Join. `spin` is how long
  // Wait polls before it sleeps; os::Clock::duration::max() never sleeps.
  static absl::StatusOr<std::unique_ptr<RawEndpoint>> Open(
      const Client& client, const v1::OpenEndpointRequest& request,
      os::Clock::duration spin = os::kDefaultSpin);

  RawEndpoint(const RawEndpoint&) = delete;
  RawEndpoint& operator=(const RawEndpoint&) = delete;
  // Leaves the group and deletes the objects. Outstanding requests are abandoned.
  ~RawEndpoint();

  absl::StatusOr<Buffer> Allocate(uint64_t size);

  // These post all the requests under one doorbell, or none: RESOURCE_EXHAUSTED if the ring lacks
  // the room, and INVALID_ARGUMENT if one is not within a buffer of this endpoint. They,
  // rings().Poll and Wait allocate nothing, also when the ring is full or the deadline passes.
  absl::Status PostSends(std::span<const SendRequest> requests);
  absl::Status PostReceives(std::span<const ReceiveRequest> requests);

  MappedRings& rings() { return rings_; }
  std::span<std::byte> memory() const { return memory_.bytes(); }
  // What requests give as their region.
  uint64_t region() const { return description_.memory_region().handle(); }
  uint32_t mtu() const { return description_.queue_pair().address().mtu(); }
  bool carries_messages() const {
    return description_.queue_pair().address().qkey() == kTransportQkey;
  }
  rings::Failure failure() const { return rings_.failure(); }
  const v1::Endpoint& description() const { return description_; }
  const Client& client() const { return client_; }

  // Publishes an endpoint that was opened with join_later.
  absl::Status Join();

  absl::StatusOr<Region> CreateRegion(uint64_t size);
  // Fails while a posted request names it.
  absl::Status DeleteRegion(uint64_t handle);

  // These ask the daemon, so keep the entry's peer_id. FindPeer also finds a member that joined a
  // moment ago and has not reached this daemon yet, and DescribePeer a sender that has left.
  absl::StatusOr<v1::Entry> FindPeer(const std::string& name) const;
  absl::StatusOr<v1::Entry> DescribePeer(uint64_t peer) const;
  absl::StatusOr<v1::Entry> InsertPeer(const Address& address, const std::string& name = "");
  absl::Status RemovePeer(uint64_t peer);

  // Returns once a completion is ready. Ring the doorbells first. Errors: DEADLINE_EXCEEDED,
  // CANCELLED after Interrupt(), UNAVAILABLE if the daemon or the endpoint is gone, and ABORTED if
  // the rings have failed.
  absl::Status Wait(Deadline deadline);
  // The same, and then fills the start of `completions` and returns that part.
  absl::StatusOr<std::span<rings::Completion>> Wait(std::span<rings::Completion> completions,
                                                    Deadline deadline = kNoDeadline);

  // For an event loop: once Wait has given DEADLINE_EXCEEDED, which kNoWait does at once,
  // this becomes readable when there is reason to call Wait again. Never read it.
  int wake_descriptor() const { return rdmad_rings_descriptor(rings_.handle()); }

  // Ends the present Wait, or the next one that finds no completion. Safe from any thread and from
  // a signal handler.
  void Interrupt() noexcept { rdmad_interrupt(rings_.handle()); }

  // OK for a successful completion; otherwise the cause and the remedy, and for a message that was
  // sent, whether it may have been delivered. It may ask the daemon.
  absl::Status Explain(const rings::Completion& completion) const;

 private:
  RawEndpoint(Client client, v1::Endpoint description)
      : client_(std::move(client)), description_(std::move(description)) {}

  absl::Status Map(os::Clock::duration spin);
  absl::StatusOr<os::Mapping> MapRegion(uint64_t handle) const;
  absl::StatusOr<v1::Entry> Lookup(const v1::EntryKeysRequest::Key& key) const;
  template <typename Request>
  absl::Status CheckBatch(std::span<const Request> requests, uint32_t room) const;

  Client client_;
  v1::Endpoint description_;
  os::Mapping memory_;
  MappedRings rings_{nullptr};
};

}  // namespace rdmad
