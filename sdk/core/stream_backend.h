#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>

#include "rdmad/relay.h"
#include "sdk/core/backend.h"
#include "sdk/core/inbox.h"

namespace rdmad::core {

// An endpoint of a daemon on another host. A binding carries its items over Messages.Exchange,
// where the gateway's copy of the core does the work. See rdmad/relay.h.
class StreamBackend final : public Backend {
 public:
  explicit StreamBackend(const Owner& owner) : Backend(owner) {}

  // For the binding's threads, which must keep the monitor alive. These three take the lock.
  // False once there will be no more requests.
  bool Next(rdmad_relay_item& request);
  void Deliver(const rdmad_relay_item& response);
  void End(const Error& reason);
  Monitor& monitor() const { return owner_.monitor; }

  bool Flush() override {
    changed_.notify_all();
    return false;
  }

  void FindPeer(const Peer& peer, OnFound done) override;
  Error Acquire(const Destination& /*to*/, uint32_t size, bool /*first_of_peer*/,
                Buffer& buffer) override {
    return Buffer::OnHeap(size, buffer);
  }
  void Transmit(Destination& to, Buffer& buffer, uint32_t size, const rings::Envelope& envelope,
                uint64_t token, uint32_t in_flight) override;
  void Cancel(const Destination& to) override {
    requests_.push_back({RDMAD_RELAY_ABANDON, to.peer});
  }

  void Recycle(const Arrival& arrival) override;
  bool expects_large_messages() const override { return static_cast<bool>(arriving_.buffer); }
  uint64_t arriving_bytes() const override { return arriving_.size; }
  void Confirm(uint32_t count) override;

  void StopReceiving() override;
  void Leave() override;
  void Close() override;
  bool ending() const override { return !ended_ && (closing_ || leaving_); }

 private:
  struct Request {
    rdmad_relay_kind kind;
    Peer peer;
    std::shared_ptr<const std::byte> data;
    uint32_t size = 0;
    rings::Envelope envelope;
    uint32_t written = 0;
  };

  void TakeRequest(rdmad_relay_item& item);
  void AddPiece(const rdmad_relay_item& piece);

  std::condition_variable changed_;
  std::deque<Request> requests_;
  Request current_{};  // What the binding is writing.
  // These three overtake the requests.
  std::deque<std::string> names_to_find_;
  uint32_t confirms_ = 0;
  uint32_t credits_ = 0;

  std::multimap<std::string, OnFound> lookups_;
  uint64_t transmitted_ = 0;
  std::unordered_map<uint64_t, uint64_t> tokens_;  // By the stream's number for the message.
  Arrival arriving_;
  uint32_t arrived_bytes_ = 0;  // Of that one.
  uint64_t held_bytes_ = 0;     // Of those that are unread or unreleased.

  bool leaving_ = false;
  bool closing_ = false;
  bool ended_ = false;
};

}  // namespace rdmad::core
