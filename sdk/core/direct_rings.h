#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "sdk/core/daemon_calls.h"
#include "sdk/core/direct_receiver.h"
#include "sdk/core/direct_sender.h"

namespace rdmad::core {

// One endpoint's direct rings. It asks for one to a peer that gets much traffic, accepts those that
// are offered, and ends them when they fall idle. Every call needs the endpoint's lock.
class DirectRings {
 public:
  // `window` is how many small messages each sender may leave with us.
  DirectRings(const Backend::Owner& owner, Backend& backend, DaemonCalls daemon,
              uint64_t queue_pair, uint32_t window)
      : owner_(owner),
        backend_(backend),
        daemon_(std::move(daemon)),
        queue_pair_(queue_pair),
        window_(window) {}

  bool empty() const {
    return senders_.empty() && receivers_.empty() && offers_.empty() && failures_.empty();
  }

  // Null unless that peer has accepted a ring.
  DirectSender* To(const Destination& peer) {
    DirectSender* sender = Find(peer.peer.address.incarnation);
    return sender != nullptr && sender->accepted() && !sender->closed() ? sender : nullptr;
  }
  // False if the message must go through the engine. `in_flight` counts it too.
  bool Take(Destination& to, Buffer& buffer, uint32_t size, const rings::Envelope& envelope,
            uint64_t token, uint32_t in_flight) {
    DirectSender* sender = Find(to.peer.address.incarnation);
    if (buffer.region() == DirectSender::kRegion &&
        (sender == nullptr || !sender->Owns(buffer, size))) {
      failures_.push_back(Failure(token, rings::Cause::kPeerClosed));  // Its ring has ended.
      return true;
    }
    if (sender != nullptr) return sender->Take(buffer, size, envelope, token);
    if ((to.traffic += 1 + size / kBytesAsMessage) >= kTrafficForRing) [[unlikely]]
      Offer(to, in_flight);
    return false;
  }
  void OnEngineSendFinished(uint64_t incarnation, const rings::Completion& completion);
  void Cancel(const Destination& to);
  // As the engine would complete them. No message may be sent while there are any.
  std::deque<rings::Completion>& failures() { return failures_; }

  // For kDirectOffered and kDirectEnded.
  void OnNews(const rings::Completion& news);
  // Each is false if nothing has changed. Poll the completion ring before each Receive.
  bool Publish();
  bool Receive();
  // What has been delivered is in the inbox afterwards.
  void StopReceiving();
  void StopSending();

  // As in WakeSource.
  void Watch(Watchlist& list) const;
  bool Arm();

 private:
  // A ring costs about as much to make as so many messages do.
  static constexpr int64_t kTrafficForRing = 64;
  static constexpr uint32_t kBytesAsMessage = 64 << 10;

  static rings::Completion Failure(uint64_t token, rings::Cause cause) {
    constexpr uint8_t kFlushed = 5;  // Of enum ibv_wc_status.
    return {.user_data = token, .status = kFlushed, .cause = cause};
  }

  DirectSender* Find(uint64_t incarnation) const {
    const auto found = senders_.find(incarnation);
    return found != senders_.end() ? found->second.get() : nullptr;
  }
  void Offer(Destination& to, uint32_t in_flight);
  void Accept(uint64_t handle);
  void FailWaiting(DirectSender& sender, rings::Completion failure);
  void EndClosedSenders();
  void ScheduleSweep();

  const Backend::Owner owner_;
  Backend& backend_;
  const DaemonCalls daemon_;
  const uint64_t queue_pair_;
  const uint32_t window_;
  std::map<uint64_t, std::shared_ptr<DirectSender>> senders_;  // By the peer's incarnation.
  std::vector<std::shared_ptr<DirectReceiver>> receivers_;
  std::deque<uint64_t> offers_;  // They are accepted once another message has been read.
  uint64_t read_at_offer_ = 0;
  std::deque<rings::Completion> failures_;
  bool receiving_ = true;
  bool sweep_scheduled_ = false;
};

}  // namespace rdmad::core
