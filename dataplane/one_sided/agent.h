#pragma once

#include "dataplane/one_sided/initiator.h"
#include "dataplane/one_sided/target.h"

namespace rdmad::one_sided {

// Does one endpoint's one-sided transfers, and serves its grants, over the transport's streams.
// Like the transport it has no I/O and no clock, and takes one thread at a time. Once it is
// destroyed, its memory is free as after Transport::Close.
class Agent {
 public:
  Agent(transport::Transport& transport, uint64_t incarnation, transport::Owner user, Owner& owner)
      : lanes_(transport, incarnation, user, owner),
        target_(lanes_, owner),
        initiator_(lanes_, owner) {}

  Lanes& lanes() { return lanes_; }
  Target& target() { return target_; }
  Initiator& initiator() { return initiator_; }

  // After Owner::Wake. Returns how much it has done.
  size_t Serve(transport::Time now);

  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
    target_.ForEachRegion(visit);
    initiator_.ForEachRegion(visit);
  }

  // As Transport::Carry, once Serve has nothing left to do.
  void Carry(const transport::HandOver& hand_over);

 private:
  void OnSignal(const Event& event, transport::Time now);

  Lanes lanes_;
  Target target_;
  Initiator initiator_;
};

}  // namespace rdmad::one_sided
