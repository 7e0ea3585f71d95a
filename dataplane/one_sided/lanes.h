#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "dataplane/one_sided/owner.h"
#include "dataplane/transport/containers.h"
#include "dataplane/transport/transport.h"

namespace rdmad::one_sided {

// What has happened to a part. `peer` is the other endpoint's own incarnation.
struct Event {
  enum class Kind : uint8_t {
    kSignal,        // It has come, with `bytes`.
    kSignalFailed,  // Ours has.
    kOffer,         // The part's data waits. Answer with Claim or Refuse before the next event.
    kDataEnd,       // Data that we sent or claimed is whole, or has failed. Its memory is free.
    kTick,          // Half a second or so has passed. It has no other field.
  };

  Kind kind = Kind::kTick;
  Signal signal{};
  uint64_t peer = 0;
  uint64_t part = 0;
  bool sent = false;    // For kDataEnd.
  uint32_t length = 0;  // For kOffer.
  transport::Verdict verdict;
  std::span<const std::byte> bytes;
};

// An agent's two endpoints of the transport. Its callbacks may not call it, so they become events.
// All that arrives is untrusted.
class Lanes {
 public:
  Lanes(transport::Transport& transport, uint64_t incarnation, transport::Owner user, Owner& owner);
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  // As Transport::Close.
  ~Lanes();

  bool has_events() const { return !events_.empty(); }
  // Returns how many there were.
  size_t TakeEvents(transport::Time now, absl::FunctionRef<void(const Event&)> handle);

  // It copies the bytes. To a peer that takes none, it soon drops them; initiators ask again. It
  // also drops a request whose last copy is still under way, or they would pile up on a slow path.
  void Send(uint64_t peer, uint64_t part, Signal signal, std::span<const std::byte> head = {},
            std::span<const std::byte> rest = {});
  // These two use the memory until the part's kDataEnd.
  void SendData(uint64_t peer, uint64_t part, Signal signal, uint64_t region,
                const transport::Scatter& scatter);
  void Claim(const Event& offer, uint64_t region, const transport::Scatter& scatter);
  void Refuse();
  // Hastens the kDataEnd of all that is being sent to that peer, or received from it.
  void AbortData(uint64_t peer, bool sent);

  // As in Transport::Redirect and Fail.
  void Redirect(const transport::Remote& to, transport::Time now);
  void Fail(uint64_t peer, transport::Result result);

  // Gives the memory of a part whose data has that signal, and that we send or else receive.
  using ScatterOf =
      std::function<const transport::Scatter*(uint64_t peer, uint64_t part, Signal, bool sent)>;
  // While it has no events.
  void Carry(const transport::HandOver& hand_over, ScatterOf scatter_of);

 private:
  class LaneClient final : public transport::Client {
   public:
    LaneClient(Lanes& lanes, Lane lane) : lanes_(lanes), lane_(lane) {}

    void OnSent(const transport::Message& message, const transport::Verdict& verdict) override;
    void OnDelivered(const transport::Remote& sender, std::string_view name,
                     std::span<const transport::Delivery> deliveries) override;
    void OnEmpty(const transport::Buffer& buffer, const transport::Arrival& arrival) override;
    void OnSweep() override;
    bool Relocate(transport::Message& message) override;
    bool Relocate(transport::Buffer& buffer, uint64_t sender) override;
    std::span<const transport::Host> HostsOf(uint64_t incarnation) override {
      return lanes_.owner_.HostsOf(OnLane(incarnation, lane_));
    }

   private:
    Lanes& lanes_;
    const Lane lane_;
  };
  struct Queued {
    Event event;
    std::optional<transport::Buffer> repost;
  };

  void Queue(const Event& event, const std::optional<transport::Buffer>& repost = std::nullopt);
  void OnSignalSent(const transport::Message& message, const transport::Verdict& verdict);
  void Transmit(Lane lane, const transport::Message& message);
  void FollowStranger(uint64_t peer, transport::Time now);

  transport::Transport& transport_;
  Owner& owner_;
  LaneClient control_client_{*this, Lane::kControl};
  LaneClient data_client_{*this, Lane::kData};
  transport::Endpoint& control_;
  transport::Endpoint& data_;
  std::unique_ptr<std::byte[]> inbound_;
  transport::GrowableQueue<Queued> events_;
  absl::flat_hash_map<uint64_t, uint32_t> signals_under_way_;  // By peer.
  std::vector<std::vector<std::byte>> outbound_;               // A signal's user data is its index.
  std::vector<uint32_t> spare_outbound_;
  // These two count only during Carry.
  ScatterOf scatter_of_;
  uintptr_t former_inbound_ = 0;
  absl::flat_hash_set<uint64_t> requests_under_way_;  // By part.
};

}  // namespace rdmad::one_sided
