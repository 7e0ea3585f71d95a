#include "sdk/core/async/async_endpoint.h"

namespace rdmad::core {
namespace {

constexpr uint8_t kPatientPolls = 4;

Error BrokenRulesError(const Peer& peer) {
  return {RDMAD_VERSION_MISMATCH,
          Describe(peer) +
              " has sent what no libfabric endpoint of this release does; use rdmad's "
              "provider, of one release, at both ends"};
}

Error GivenUpError(const Peer& peer) {
  return {RDMAD_PEER_UNREACHABLE,
          Describe(peer) +
              " has given this endpoint up, since messages between them were "
              "lost; check the path with `rdmactl ping`, and open new endpoints"};
}

}  // namespace

Error AsyncEndpoint::Open(Options options, const std::shared_ptr<Session>& session,
                          Deadline deadline, std::shared_ptr<AsyncEndpoint>& endpoint) {
  endpoint.reset(new AsyncEndpoint(std::move(options)));
  return endpoint->Connect(session, deadline);
}

void AsyncEndpoint::Close(Deadline linger) {
  {
    const Call call(*this);
    channels_.LoseAll(ClosedError());
    FailAll();
  }
  // While it still receives, so that a peer which finds it closed has had all its messages.
  static_cast<void>(Flush(UINT64_MAX, linger));
  Free();
  const Call call(*this);
  untagged_.DropMessages();
  tagged_.DropMessages();
}

Error AsyncEndpoint::PostSend(const rdmad_address& to, const SendOperation& send) {
  const Call call(*this);
  Channel& channel = channels_.To(to);
  const auto post = [&] { return channel.writer.loss() == nullptr && channel.outbound.Post(send); };
  if (!post() && !(Pump() && post())) [[unlikely]] {
    sweep_.Start();
    if (channel.writer.loss() == nullptr) return {RDMAD_RING_FULL};
    if (send.inject) return *channel.writer.loss();
    completions_.push_back(Completion::Failed(send.label, channel.writer.loss()));
  }
  channels_.Activate(channel);
  Publish();
  return {};
}

void AsyncEndpoint::PostReceive(const rdmad_address* from, const ReceiveOperation& receive) {
  const Call call(*this);
  patience_ = kPatientPolls;
  MatcherFor(receive.tag.has_value()).Post(ChannelOrAny(from), receive);
  Publish();
}

void AsyncEndpoint::Peek(const rdmad_address* from, const ReceiveOperation& receive,
                         Matcher::AfterPeek after) {
  const Call call(*this);
  Pump();
  MatcherFor(receive.tag.has_value()).Peek(ChannelOrAny(from), receive, after);
  Publish();
}

bool AsyncEndpoint::ReceiveClaimed(const ReceiveOperation& receive, bool discard) {
  const Call call(*this);
  const bool found = MatcherFor(receive.tag.has_value()).ReceiveClaimed(receive, discard);
  Publish();
  return found;
}

void AsyncEndpoint::Cancel(void* context) {
  const Call call(*this);
  if (tagged_.Cancel(context) || untagged_.Cancel(context)) Publish();
}

void AsyncEndpoint::Publish() {
  if (channels_.has_unfinished()) FlushBackend();
  sweep_.Start();
  Changed();
}

bool AsyncEndpoint::Poll(Completions& completions) {
  const Call call(*this);
  polling_ = polled_ = true;
  const bool changed = Pump();
  polling_ = false;
  completions.swap(completions_);
  return changed || !completions.empty();
}

bool AsyncEndpoint::Advance() {
  bool changed = Endpoint::Advance();
  const bool stops = changed && channels_.failure() == nullptr && CheckWorking();
  if (stops) [[unlikely]]
    channels_.LoseAll(CheckWorking());
  const bool taken = !inbox().waiting().empty() && TakeFrames();
  if ((channels_.has_unfinished() && channels_.Advance()) || taken) {
    if (channels_.has_unfinished()) FlushBackend();
    sweep_.Start();
    changed = true;
    // The progress thread leaves the copying to an application that polls.
    if (!polling_ && channels_.can_write() && !std::exchange(polled_, false)) AttendSoon();
  }
  if (stops) [[unlikely]]
    FailAll();
  return changed;
}

bool AsyncEndpoint::TakeFrames() {
  bool taken = false;
  for (std::deque<Arrival>& waiting = inbox().waiting(); !waiting.empty(); taken = true) {
    const Frame frame = Frame::Of(waiting.front());
    const bool to_match = frame.kind == FrameKind::kMessage || frame.kind == FrameKind::kOffer;
    // An application that has just received is likely to post this one's receive next. That spares
    // the message a copy.
    if (polling_ && to_match && patience_ != 0 && channels_.failure() == nullptr &&
        !MatcherFor((frame.flags & Frame::kHasTag) != 0).has_receives()) {
      --patience_;
      break;
    }
    Arrival arrival = std::move(waiting.front());
    waiting.pop_front();
    arrival.MarkRead(true);
    Backend& origin = *arrival.origin.get();
    Channel& channel = channels_.To(arrival.sender->peer.address);
    channel.heard = true;
    if (channel.lost_before && frame.kind != FrameKind::kReset) [[unlikely]]
      channels_.TellOfLoss(channel);
    if (!channel.broken && !OnFrame(channel, frame, arrival)) [[unlikely]] {
      channel.broken = true;
      channel.writer.Lose(BrokenRulesError(arrival.sender->peer));
    }
    channels_.Activate(channel);
    if (arrival.origin) origin.Recycle(arrival);  // Unless it has been kept.
    origin.OnReleased();
  }
  return taken;
}

bool AsyncEndpoint::OnFrame(Channel& channel, const Frame& frame, Arrival& arrival) {
  switch (frame.kind) {
    case FrameKind::kMessage:
    case FrameKind::kOffer: {
      if (!channel.inbound.Admit(frame, arrival)) return false;
      Matcher& matcher = MatcherFor((frame.flags & Frame::kHasTag) != 0);
      arrival.envelope = rings::Envelope::Tagged(frame.tag);
      if (matcher.Deliver(channel, frame, arrival)) return true;
      if (!arrival.SetAside(/*most_copied=*/UINT32_MAX)) {
        channel.writer.Lose(ResourcesError("keep an unexpected message"));
        return false;
      }
      // Its sender could have changed the shared memory since the frame was checked.
      std::memcpy(arrival.copy.get(), &frame, sizeof frame);
      matcher.Keep(std::move(arrival));
      return true;
    }
    case FrameKind::kRequest:
      return channel.outbound.OnRequest(frame);
    case FrameKind::kPiece:
      return channel.inbound.OnPiece(frame, arrival);
    case FrameKind::kAcknowledgement:
      return channel.outbound.OnAcknowledgement(frame);
    case FrameKind::kCredit:
      return channel.outbound.OnCredit(frame);
    case FrameKind::kProbe:
      return true;
    case FrameKind::kReset:
      channel.writer.Lose(GivenUpError(arrival.sender->peer));
      return true;
    default:
      return false;
  }
}

void AsyncEndpoint::Sweep() {
  const bool again = channels_.Sweep([&](const Channel& lost) {
    untagged_.FailReceives(&lost, lost.writer.loss());
    tagged_.FailReceives(&lost, lost.writer.loss());
  });
  if (again) sweep_.Start();
}

void AsyncEndpoint::FailAll() {
  channels_.FailAll();
  untagged_.FailReceives(nullptr, channels_.failure());
  tagged_.FailReceives(nullptr, channels_.failure());
}

}  // namespace rdmad::core
