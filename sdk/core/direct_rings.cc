#include "sdk/core/direct_rings.h"

#include "sdk/core/outbox.h"

namespace rdmad::core {

using rings::AttachKind;

void DirectRings::Offer(Destination& to, uint32_t in_flight) {
  constexpr int64_t kTrafficAfterRefusal = -(1 << 16);
  to.traffic = kTrafficAfterRefusal;
  if (owner_.options.datagrams() || owner_.options.gateway() ||
      !std::ranges::equal(to.peer.address.gid, backend_.info().address.gid))
    return;
  const uint64_t incarnation = to.peer.address.incarnation;
  const auto sender = senders_[incarnation] =
      std::make_shared<DirectSender>(owner_.monitor, owner_.outbox, in_flight);
  daemon_.ask(AttachKind::kOfferDirect, queue_pair_, incarnation,
              [this, sender, incarnation](Reply& reply) {
                if (DirectEnd end = DirectEnd::Of(reply);
                    end.memory != nullptr && !sender->closed()) {
                  sender->Attach(reply.head.handle, std::move(end));
                  return ScheduleSweep();
                }
                if (!reply.error)
                  daemon_.ask(AttachKind::kEndDirect, reply.head.handle, 0, nullptr);
                if (Find(incarnation) == sender.get()) senders_.erase(incarnation);
              });
}

void DirectRings::Accept(uint64_t handle) {
  daemon_.ask(AttachKind::kAcceptDirect, handle, 0, [this, handle](Reply& reply) {
    DirectEnd end = DirectEnd::Of(reply);
    // A ring has no way to refuse a message.
    if (end.memory == nullptr || !receiving_ ||
        owner_.options.max_message_size < rings::kMaxMessageBytes) {
      return daemon_.ask(AttachKind::kEndDirect, handle, 1, nullptr);
    }
    receivers_.push_back(std::make_shared<DirectReceiver>(
        handle, std::move(end), Peer::Of(reply.Body<rings::PeerRecord>()), window_));
    owner_.monitor.WatchAfresh();
  });
}

void DirectRings::OnNews(const rings::Completion& news) {
  if (news.opcode == rings::Opcode::kDirectOffered) {
    if (offers_.size() == rings::kMostIncomingRings) offers_.pop_front();  // Some have ended.
    offers_.push_back(news.user_data);
    read_at_offer_ = backend_.read();
    return;
  }
  for (const auto& receiver : receivers_) {
    if (receiver->handle() == news.user_data) receiver->OnSenderEnded();
  }
  DirectSender* sender = Find(news.peer);
  if (sender != nullptr && sender->handle() == news.user_data) sender->Close();
  if (news.length != 0) owner_.outbox.OnUnread(news.peer, news.length);
  EndClosedSenders();
}

void DirectRings::OnEngineSendFinished(uint64_t incarnation, const rings::Completion& completion) {
  DirectSender* sender = Find(incarnation);
  if (sender == nullptr) return;
  sender->OnEngineSendFinished();
  // Only after a refusal does a stream go on.
  if (completion.status != 0 && completion.cause != rings::Cause::kRefused)
    FailWaiting(*sender, completion);
}

void DirectRings::Cancel(const Destination& to) {
  if (DirectSender* sender = Find(to.peer.address.incarnation))
    FailWaiting(*sender, Failure(0, rings::Cause::kCancelled));
}

void DirectRings::FailWaiting(DirectSender& sender, rings::Completion failure) {
  failure.flags = 0;  // These were certainly not delivered.
  for (const DirectSender::Waiting& message : sender.TakeWaiting()) {
    failure.user_data = message.token;
    failures_.push_back(failure);
  }
}

bool DirectRings::Publish() {
  bool changed = false;
  bool closed = false;
  for (const auto& [incarnation, sender] : senders_) {
    if (sender->busy()) changed |= sender->Publish();
    closed |= sender->closed();
  }
  if (closed) EndClosedSenders();
  return changed || closed;
}

void DirectRings::EndClosedSenders() {
  std::erase_if(senders_, [this](const auto& each) {
    DirectSender& sender = *each.second;
    if (!sender.closed()) return false;
    FailWaiting(sender, Failure(0, rings::Cause::kPeerClosed));
    if (sender.handle() != 0) daemon_.ask(AttachKind::kEndDirect, sender.handle(), 0, nullptr);
    if (sender.accepted()) owner_.outbox.ForgetTraffic(each.first);
    return true;
  });
}

bool DirectRings::Receive() {
  // A ring would only let senders leave more with an application that does not read.
  for (; !offers_.empty() && backend_.read() > read_at_offer_; offers_.pop_front())
    Accept(offers_.front());
  bool changed = false;
  std::erase_if(receivers_, [&](const std::shared_ptr<DirectReceiver>& receiver) {
    changed |= receiver->Poll(backend_, owner_.inbox);
    if (receiver->finished()) daemon_.ask(AttachKind::kEndDirect, receiver->handle(), 1, nullptr);
    return receiver->finished();
  });
  return changed;
}

void DirectRings::StopReceiving() {
  receiving_ = false;
  for (const auto& receiver : receivers_) receiver->Close();
  while (Receive()) {
  }
}

void DirectRings::StopSending() {
  for (const auto& [incarnation, sender] : std::exchange(senders_, {})) sender->Close();
  failures_.clear();
}

void DirectRings::Watch(Watchlist& list) const {
  for (const auto& receiver : receivers_) receiver->Watch(list);
  for (const auto& [incarnation, sender] : senders_) sender->Watch(list);
  list.stirred |= !failures_.empty();
}

bool DirectRings::Arm() {
  bool quiet = failures_.empty();
  for (const auto& receiver : receivers_) quiet &= receiver->Arm();
  for (const auto& [incarnation, sender] : senders_) quiet &= sender->Arm();
  return quiet;
}

void DirectRings::ScheduleSweep() {
  constexpr std::chrono::seconds kInterval{2};
  if (senders_.empty() || std::exchange(sweep_scheduled_, true)) return;
  daemon_.schedule(kInterval, [this] {
    for (const auto& [incarnation, sender] : senders_) {
      if (sender->Sweep()) sender->Close();
    }
    EndClosedSenders();
    sweep_scheduled_ = false;
    ScheduleSweep();
  });
}

}  // namespace rdmad::core
