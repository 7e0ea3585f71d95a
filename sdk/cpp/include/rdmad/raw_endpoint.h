// An endpoint's rings and memory, for programs that post their own requests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "dataplane/address/address.h"
#include "dataplane/os/mapping.h"
#include "dataplane/os/spin_wait.h"
#include "dataplane/rings/endpoint_rings.h"
#include "rdmad/client.h"

namespace rdmad {

// More memory for an endpoint's requests. It lasts until DeleteRegion, or until the endpoint
// closes.
struct Region {
  uint64_t handle = 0;
  os::Mapping memory;
};

// One thread at a time, except for Interrupt(). Different endpoints need no common lock, also when
// they share a client.
class RawEndpoint {
 public:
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

  rings::EndpointRings& rings() { return *rings_; }
  std::span<std::byte> memory() const { return memory_.bytes(); }
  // What requests give as their region.
  uint64_t region() const { return description_.memory_region().handle(); }
  uint32_t mtu() const { return description_.queue_pair().address().mtu(); }
  bool carries_messages() const {
    return description_.queue_pair().address().qkey() == kTransportQkey;
  }
  rings::Failure failure() const { return rings_->failure(); }
  const v1::Endpoint& description() const { return description_; }
  const Client& client() const { return client_; }

  // Publishes an endpoint that was opened with join_later.
  absl::Status Join();

  absl::StatusOr<Region> CreateRegion(uint64_t size);
  // Fails while a posted request names it.
  absl::Status DeleteRegion(uint64_t handle);

  // These ask the daemon, so keep the entry's peer_id. FindPeer also finds a member that joined a
  // moment ago and has not reached this daemon yet.
  absl::StatusOr<v1::Entry> FindPeer(const std::string& name) const;
  absl::StatusOr<v1::Entry> DescribePeer(uint64_t peer) const;
  absl::StatusOr<v1::Entry> InsertPeer(const Address& address, const std::string& name = "");
  absl::Status RemovePeer(uint64_t peer);

  // Returns once a completion is ready. Ring the doorbells first. Errors: DEADLINE_EXCEEDED,
  // CANCELLED after Interrupt(), UNAVAILABLE if the daemon or the endpoint is gone, and ABORTED if
  // the rings have failed.
  absl::Status Wait(Deadline deadline);

  // For an event loop: once Wait has given DEADLINE_EXCEEDED, which a deadline in the past does at
  // once, this becomes readable when there is reason to call Wait again. Never read it.
  int wake_descriptor() const { return wake_.get(); }

  // Ends the present Wait, or the next one that finds no completion. Safe from any thread and from
  // a signal handler.
  void Interrupt() noexcept;

  // OK for a successful completion; otherwise the cause and the remedy, and for a message that was
  // sent, whether it may have been delivered. It may ask the daemon.
  absl::Status Explain(const rings::Completion& completion) const;

 private:
  enum class SpinResult { kReady, kSleep, kLookAround };

  RawEndpoint(Client client, v1::Endpoint description, os::Clock::duration spin);

  absl::Status Map();
  absl::StatusOr<v1::Entry> Lookup(const v1::EntryKeysRequest::Key& key) const;
  SpinResult Spin(Deadline deadline);
  absl::Status CheckAlive();
  void Sleep(os::Clock::duration timeout) const;

  Client client_;
  v1::Endpoint description_;
  os::Mapping memory_;
  os::Mapping queue_memory_;
  os::Mapping completion_memory_;
  os::Descriptor wake_;
  os::Descriptor interrupt_;
  std::unique_ptr<rings::EndpointRings> rings_;
  os::SpinWait spin_;
};

}  // namespace rdmad
