#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "sdk/core/backend.h"
#include "sdk/core/direct_rings.h"
#include "sdk/core/in_place_receive.h"
#include "sdk/core/session.h"
#include "sdk/core/shared_buffers.h"

namespace rdmad::core {

// An endpoint of the daemon on this host: a managed queue pair, and requests on attach.sock.
class RingBackend final : public Backend, public WakeSource {
 public:
  static std::shared_ptr<Backend> Open(const Owner& owner, std::shared_ptr<Session> session);

  RingBackend(const Owner& owner, std::shared_ptr<Session> session)
      : Backend(owner), session_(std::move(session)) {}

  std::shared_ptr<WakeSource> wake_source() override { return {shared_from_this(), this}; }
  int wake_descriptor() const override { return wake_socket_.get(); }
  void Watch(Watchlist& list) const override;
  bool Arm() override;

  bool Poll() override;
  bool Flush() override;
  void Probe() override;

  void FindPeer(const Peer& peer, OnFound done) override;
  void RemovePeer(uint64_t id) override;
  void AskProblem(uint64_t id, const std::function<void(const std::string&)>& done) override;

  Error Acquire(const Destination& to, uint32_t size, bool first_of_peer, Buffer& buffer) override;
  void Allocate(size_t size, os::Descriptor file, const OnAllocated& done) override;
  bool FindShared(const void* data, size_t size, Buffer& buffer) override {
    return shared_.Lend(data, size, buffer);
  }
  Error AcquireShared(uint32_t size, Buffer& buffer) override {
    return pool_->Acquire(size, /*first_of_peer=*/false, buffer);
  }
  void Post(const rings::SendEntry& entry) override { controls_.push_back(entry); }
  bool Lend(const Destination& to, const void* data, uint32_t size, Buffer& buffer) override {
    // A direct ring's one copy costs less than the engine's two.
    return !IsDirect(to) && shared_.Lend(data, size, buffer);
  }
  bool TryDeliver(const Destination& to, const Payload& payload,
                  const rings::Envelope& envelope) override {
    DirectSender* direct = direct_->To(to);
    return direct != nullptr && direct->TryDeliver(payload, envelope);
  }
  bool IsDirect(const Destination& to) override { return direct_->To(to) != nullptr; }
  bool CanTransmit() override;
  void Transmit(Destination& to, Buffer& buffer, uint32_t size, const rings::Envelope& envelope,
                uint64_t token, uint32_t in_flight) override;
  bool StartWriting(const Destination& to) override;
  void ReportWritten(uint32_t bytes, bool whole) override;
  void Cancel(const Destination& to) override;

  void Recycle(const Arrival& arrival) override;
  uint64_t arriving_bytes() const override { return receives_->arriving_bytes(); }
  bool expects_large_messages() const override { return receives_->expects_large_messages(); }
  InPlaceReceive* InPlaceReceiveFor(std::span<std::byte> place) override;
  void LimitClaims(uint64_t count) override { receives_->LimitClaims(count); }
  void Confirm(uint32_t count) override;
  bool confirming() const override { return confirms_under_way_ != 0; }

  void StopReceiving() override;
  void Leave() override;
  void Close() override;
  bool ending() const override { return endings_under_way_ != 0; }

 private:
  // `done` runs under the endpoint's lock. Nothing is asked once the backend has closed.
  void Ask(const rings::AttachRequest& request, Session::Callback done,
           std::span<const std::byte> body = {}, os::Descriptor file = {});
  void OnOpened(Reply& reply);
  Error Map(Reply& reply);
  void Find(rings::AttachKind kind, const rings::PeerRecord& wanted, OnFound done);
  void End(rings::AttachKind kind);

  void OnReceived(const rings::Completion& completion);
  void OnOther(const rings::Completion& completion);
  bool HasRoom();
  void ClaimAnnounced();
  void PostControls();
  void RingDoorbells();
  bool PollDirect();
  void ReportRead(uint64_t count) override;

  std::shared_ptr<Session> session_;  // Null once it has closed.
  uint64_t handle_ = 0;
  rings::OpenReply parts_;
  rings::QueuePairShape shape_;
  Mapping queue_memory_;
  Mapping completion_memory_;
  os::Descriptor wake_socket_;
  std::optional<rings::EndpointRings> rings_;
  std::optional<BufferPool> pool_;
  std::optional<ReceiveRing> receives_;
  std::optional<DirectRings> direct_;
  SharedBuffers shared_;
  std::optional<InPlaceReceive> in_place_;

  std::shared_ptr<Sender> sender_;         // Of the last message.
  std::deque<rings::SendEntry> controls_;  // They wait for room in the send ring.
  rings::Opcode next_send_ = rings::Opcode::kSend;
  uint64_t writing_to_ = 0;  // An incarnation, while a message to it is being written.
  bool asked_for_room_ = false;
  uint32_t confirms_under_way_ = 0;
  uint32_t unrung_slots_ = 0;
  bool stops_after_claim_ = false;
  bool hung_up_ = false;
  bool closing_ = false;
  uint32_t endings_under_way_ = 0;
};

}  // namespace rdmad::core
