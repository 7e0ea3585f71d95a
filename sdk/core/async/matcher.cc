#include "sdk/core/async/matcher.h"

namespace rdmad::core {

using Ending = Completion::Ending;

bool Matcher::Deliver(Channel& sender, const Frame& frame, const Arrival& arrival) {
  auto posted = posted_.FindTaker(arrival);
  while (posted != posted_.end() && posted->TooFullFor(frame.size)) {
    End(*posted, {.ending = Ending::kBufferFull});
    posted_.Remove(posted);
    posted = posted_.FindTaker(arrival);
  }
  if (posted == posted_.end()) return false;
  if (Fill(*posted, sender, frame, arrival)) posted_.Remove(posted);
  return true;
}

void Matcher::Post(Channel* from, const ReceiveOperation& receive) {
  PostedReceive posted{receive, from, receive.least_room ? std::make_shared<char>() : nullptr};
  while (const Arrival* found = unexpected_.Find(posted.match())) {
    const Frame frame = Frame::Of(*found);
    if (posted.TooFullFor(frame.size)) return End(posted, {.ending = Ending::kBufferFull});
    const Arrival arrival = unexpected_.Remove(*found);
    if (Fill(posted, channels_.To(arrival.sender->peer.address), frame, arrival)) return;
  }
  if (channels_.failure() != nullptr)
    return End(posted, Completion::Failed({}, channels_.failure()));
  posted_.Add(std::move(posted));
}

bool Matcher::Fill(PostedReceive& posted, Channel& sender, const Frame& frame,
                   const Arrival& arrival) {
  ReceiveOperation& receive = posted.receive;
  const size_t room = receive.memory.size();
  const bool last =
      !receive.least_room || frame.size >= room || room - frame.size < *receive.least_room;
  sender.inbound.Deliver(frame, arrival, receive.label, &receive.memory,
                         last ? std::move(posted.share) : posted.share);
  channels_.Activate(sender);
  if (!last) receive.memory.Skip(frame.size);
  posted.used = true;
  return last;
}

void Matcher::Peek(Channel* from, const ReceiveOperation& receive, AfterPeek after) {
  const Arrival* found = unexpected_.Find(PostedReceive{receive, from}.match());
  if (found == nullptr) {
    const auto& failure =
        from != nullptr && from->lost_before ? from->writer.loss() : channels_.failure();
    completions_.push_back({.label = receive.label,
                            .ending = failure != nullptr ? Ending::kFailed : Ending::kNoMatch,
                            .failure = failure,
                            .tag = receive.tag.value_or(0)});
    if (from != nullptr) from->peeked_at = true;
    return;
  }
  if (after == AfterPeek::kDiscard)
    return DeliverKept(unexpected_.Remove(*found), receive.label, nullptr);
  completions_.push_back(
      Describe(receive.label, Frame::Of(*found), found->sender->peer.address.incarnation));
  if (after == AfterPeek::kClaim)
    claimed_.emplace(receive.label.context, unexpected_.Remove(*found));
}

bool Matcher::ReceiveClaimed(const ReceiveOperation& receive, bool discard) {
  const auto claimed = claimed_.extract(receive.label.context);
  if (claimed) DeliverKept(claimed.mapped(), receive.label, discard ? nullptr : &receive.memory);
  return static_cast<bool>(claimed);
}

void Matcher::DeliverKept(const Arrival& arrival, const Label& label, const IoVector* memory) {
  Channel& sender = channels_.To(arrival.sender->peer.address);
  sender.inbound.Deliver(Frame::Of(arrival), arrival, label, memory);
  channels_.Activate(sender);
}

bool Matcher::Cancel(void* context) {
  const auto posted = posted_.FindByContext(context);
  if (posted == posted_.end()) return false;
  End(*posted, {.ending = Ending::kCancelled});
  posted_.Remove(posted);
  return true;
}

void Matcher::FailReceives(const Channel* from, const std::shared_ptr<const Error>& failure) {
  for (auto posted = posted_.begin(); posted != posted_.end();) {
    if (from != nullptr && posted->from != from) {
      ++posted;
      continue;
    }
    End(*posted, Completion::Failed({}, failure));
    posted = posted_.Remove(posted);
  }
}

void Matcher::DropMessages() {
  unexpected_.Clear();
  claimed_.clear();
}

void Matcher::End(const PostedReceive& posted, Completion completion) {
  completion.label = posted.receive.label;
  completion.tag = posted.receive.tag.value_or(0);
  // Otherwise a message is still on its way into the buffer, and its completion will free that.
  completion.frees_buffer = posted.share.use_count() == 1;
  if (completion.frees_buffer || completion.ending != Ending::kBufferFull)
    completions_.push_back(std::move(completion));
}

}  // namespace rdmad::core
