#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "sdk/core/async/inbound.h"
#include "sdk/core/async/outbound.h"

namespace rdmad::core {

// All that an AsyncEndpoint has going on with one peer.
struct Channel {
  Channel(Outbox& outbox, const rdmad_address& address, Completions& completions)
      : writer(outbox, address), outbound(writer, completions), inbound(writer, completions) {}

  FrameWriter writer;
  Outbound outbound;
  Inbound inbound;
  uint64_t directed_receives = 0;  // Those that are posted for this peer alone.
  bool peeked_at = false;          // In vain, since the last sweep.
  bool active = false;             // Channels::Advance looks at it.
  bool heard = true;               // Since the last sweep.
  bool lost_before = false;        // At the last sweep already.
  bool broken = false;             // It has broken the rules, so its frames are dropped.
};

// An AsyncEndpoint's channels. A peer that dies sends no word, so one that is awaited and silent is
// probed. Every call needs the endpoint's lock.
class Channels {
 public:
  Channels(Outbox& outbox, Completions& completions) : outbox_(outbox), completions_(completions) {}

  // It makes one if there is none.
  Channel& To(const rdmad_address& address) {
    const bool same =
        last_ != nullptr && last_->writer.peer().address.incarnation == address.incarnation;
    return same ? *last_ : Find(address);
  }
  // Call it after anything that may have written a frame.
  void Activate(Channel& channel) {
    if (!channel.active && NeedsAdvance(channel)) {
      channel.active = true;
      active_.push_back(&channel);
    }
  }

  // For a peer that still speaks after it has been given up.
  void TellOfLoss(Channel& channel) {
    if (failure_ == nullptr && channel.writer.idle())
      channel.writer.Write({.kind = FrameKind::kReset});
  }

  bool has_unfinished() const { return !active_.empty(); }
  // False if nothing has changed.
  bool Advance();
  // Whether Advance has more to do at once.
  bool can_write() const;

  // Call it about twice a second while it gives true. It fails all that waits for a lost peer, and
  // has `fail_receives` do the same for the posted receives.
  bool Sweep(const std::function<void(const Channel&)>& fail_receives);
  // Why the endpoint itself has stopped; null while it works.
  const std::shared_ptr<const Error>& failure() const { return failure_; }
  // From now on nothing is written. FailAll then ends what waits.
  void LoseAll(const Error& reason);
  void FailAll();

 private:
  static bool NeedsAdvance(const Channel& channel) {
    return !channel.writer.idle() || channel.outbound.needs_advance();
  }
  Channel& Find(const rdmad_address& address);
  // Probes it if that is due. True if the next sweep must look at it.
  bool Watch(Channel& channel, bool probe_anyway);

  static constexpr size_t kLeastCrowd = 1024;

  Outbox& outbox_;
  Completions& completions_;
  std::unordered_map<uint64_t, Channel> channels_;  // By incarnation.
  Channel* last_ = nullptr;
  std::vector<Channel*> active_;
  // With so many, all are probed, to find those that can be forgotten.
  size_t crowd_ = kLeastCrowd;
  std::shared_ptr<const Error> failure_;
};

}  // namespace rdmad::core
