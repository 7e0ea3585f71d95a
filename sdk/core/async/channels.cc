#include "sdk/core/async/channels.h"

namespace rdmad::core {

Channel& Channels::Find(const rdmad_address& address) {
  last_ = &channels_.try_emplace(address.incarnation, outbox_, address, completions_).first->second;
  if (failure_ != nullptr) last_->writer.Lose(*failure_);
  return *last_;
}

bool Channels::Advance() {
  bool changed = false;
  std::erase_if(active_, [&](Channel* channel) {
    channel->writer.Settle();
    changed |= channel->outbound.Advance();
    channel->active = NeedsAdvance(*channel);
    return !channel->active;
  });
  return changed;
}

bool Channels::can_write() const {
  return std::ranges::any_of(active_, [](Channel* each) { return each->outbound.can_write(); });
}

bool Channels::Sweep(const std::function<void(const Channel&)>& fail_receives) {
  const bool crowded = channels_.size() >= crowd_;
  bool again = false;
  last_ = nullptr;
  for (auto next = channels_.begin(); next != channels_.end();) {
    const auto at = next++;
    Channel& channel = at->second;
    if (channel.writer.loss() == nullptr) {
      again |= Watch(channel, crowded);
    } else if (!std::exchange(channel.lost_before, true)) {
      again = true;  // What it sent before it went may still be in the rings.
    } else {
      channel.outbound.FailAll();
      channel.inbound.FailAll();
      if (channel.directed_receives != 0) fail_receives(channel);
      // One that was only cut off may come back, and must then learn that it has been given up.
      const bool gone = channel.writer.loss()->status == RDMAD_PEER_CLOSED;
      if (gone && channels_.size() >= kLeastCrowd && !channel.active &&
          !channel.inbound.has_unmatched())
        channels_.erase(at);
    }
  }
  if (crowded || 2 * channels_.size() < crowd_)
    crowd_ = std::max(kLeastCrowd, 2 * channels_.size());
  return again;
}

bool Channels::Watch(Channel& channel, bool probe_anyway) {
  const bool awaited = std::exchange(channel.peeked_at, false) || channel.directed_receives != 0 ||
                       channel.outbound.waiting() || channel.inbound.waiting();
  const bool silent = !std::exchange(channel.heard, false);
  if (((awaited && silent) || probe_anyway) && channel.writer.idle())
    channel.writer.Write({.kind = FrameKind::kProbe});
  Activate(channel);
  return awaited || channel.active || channel.writer.loss() != nullptr;
}

void Channels::LoseAll(const Error& reason) {
  failure_ = std::make_shared<Error>(reason);
  for (auto& [incarnation, channel] : channels_) {
    channel.writer.Settle();
    channel.writer.Lose(reason);
  }
}

void Channels::FailAll() {
  for (auto& [incarnation, channel] : channels_) {
    channel.outbound.FailAll();
    channel.inbound.FailAll();
  }
}

}  // namespace rdmad::core
