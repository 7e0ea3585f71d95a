#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/one_sided/lanes.h"

namespace rdmad::one_sided {

struct GrantSpec {
  Memory memory;
  uint32_t access = 0;
  uint64_t peer = 0;  // The only incarnation that may use it; 0 for any.
  transport::Time expires_at = transport::kNever;
};

// An endpoint's grants, and the parts that peers are moving through them. A part touches a grant's
// memory only between the check of its request and its kDataEnd.
class Target {
 public:
  Target(Lanes& lanes, Owner& owner) : lanes_(lanes), owner_(owner) {}

  rings::GrantKey Share(const GrantSpec& spec, uint64_t secret);
  // Ends with Owner::OnRevoked, perhaps at once. False if there is no such grant, or it is being
  // revoked.
  bool Revoke(uint64_t generation, uint64_t user_data);
  size_t grants() const { return grants_.size(); }
  size_t parts() const { return parts_.size(); }
  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const;

  void OnRequest(const Event& event, transport::Time now);
  void OnDrop(const Event& event);
  void OnOffer(const Event& event, transport::Time now);
  void OnDataEnd(const Event& event);
  void OnTick(transport::Time now);

  void Carry(const transport::HandOver& hand_over);
  // Null if there is no such part.
  const transport::Scatter* ScatterOf(uint64_t peer, uint64_t part) const;

 private:
  struct Grant : GrantSpec {
    uint64_t secret = 0;
    uint32_t parts = 0;
    std::optional<uint64_t> revoking;  // The user data of the request that waits for those.
  };
  enum class State : uint8_t { kPulling, kReceiving, kSending };
  struct Part {
    void Carry(Archive& archive) { archive(generation, state, ticks); }

    uint64_t generation = 0;
    State state = State::kPulling;
    uint32_t ticks = 0;
    transport::Scatter scatter;
  };
  using Parts = std::map<std::pair<uint64_t, uint64_t>, Part>;  // By peer and number.

  // Unset if the grant allows it.
  std::optional<Signal> Check(const Request& request, uint64_t peer, transport::Time now) const;
  bool HasRoomFor(uint64_t peer) const;
  // Stops those of the parts that `chosen` picks.
  void CutShort(absl::FunctionRef<bool(const Part&)> chosen);
  Parts::iterator Erase(Parts::iterator part);
  void ForgetIfRevoked(uint64_t generation);

  Lanes& lanes_;
  Owner& owner_;
  uint64_t last_generation_ = 0;
  absl::flat_hash_map<uint64_t, Grant> grants_;  // By generation.
  absl::flat_hash_map<uint64_t, size_t> grants_by_region_;
  Parts parts_;
  std::vector<Parts::node_type> spare_parts_;  // So that a steady transfer allocates nothing.
};

}  // namespace rdmad::one_sided
