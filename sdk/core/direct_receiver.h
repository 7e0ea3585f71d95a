#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "sdk/core/backend.h"
#include "sdk/core/direct_end.h"

namespace rdmad::core {

// The receiving end of a direct ring. Every call needs the endpoint's lock.
class DirectReceiver : public Pinned<DirectReceiver>::Target {
 public:
  // One message's hold on its block.
  class Lease {
   public:
    Lease() = default;
    Lease(DirectReceiver& from, rings::DirectEntry entry) : from_(from), entry_(entry) {}
    Lease(Lease&&) noexcept = default;
    Lease& operator=(Lease&& other) noexcept {
      std::swap(from_, other.from_);
      std::swap(entry_, other.entry_);
      std::swap(has_block_, other.has_block_);
      return *this;
    }
    ~Lease() { FreeBlock(); }

    // For a message that has been copied elsewhere. It can still be marked as read.
    void FreeBlock() {
      if (from_ && std::exchange(has_block_, false)) from_->Free(entry_);
    }

    explicit operator bool() const { return static_cast<bool>(from_); }
    void MarkRead(uint64_t number, bool read) const { from_->MarkRead(number, read); }
    // The sender may send another in its place.
    void Release() const { from_->Release(entry_); }

   private:
    Pinned<DirectReceiver> from_;
    rings::DirectEntry entry_;
    bool has_block_ = true;
  };

  // Accepts the ring. `window` is how many small messages it may hold.
  DirectReceiver(uint64_t handle, DirectEnd end, Peer sender, uint32_t window);

  uint64_t handle() const { return handle_; }
  // Nothing more will come, and no message is left.
  bool finished() const { return closed_ && freed_ == consumed_ && read_.all_read(); }

  // Adds what has come to the inbox. False if nothing has.
  bool Poll(Backend& origin, Inbox& inbox);
  // Afterwards, two calls of Poll give all that was delivered.
  void Close();
  // The daemon's word, since a sender that scribbles can spoil the closing mark.
  void OnSenderEnded() { sender_ended_ = true; }

  // As in WakeSource.
  void Watch(Watchlist& list) const;
  bool Arm();

 private:
  bool HasEntry() const;
  // False if the sender has broken the rules.
  bool Admit(const rings::DirectEntry& entry);
  void MarkRead(uint64_t number, bool read) {
    read_.Mark(number, read);
    // The daemon reads it only after this process has asked to close, or has died.
    ring_.read.store(read_.in_turn(), std::memory_order_relaxed);
  }
  void Release(const rings::DirectEntry& entry);
  void Free(const rings::DirectEntry& entry);
  void TellSender();

  const uint64_t handle_;
  const DirectEnd end_;
  rings::DirectRing& ring_ = end_.ring();
  const std::shared_ptr<Sender> sender_;
  const uint32_t window_;

  uint64_t consumed_ = 0;
  ReadCount read_;
  uint64_t freed_ = 0;
  rings::DirectHolding<uint64_t> given_;
  rings::DirectHolding<uint64_t> released_;
  uint64_t progress_ = 0;
  uint32_t untold_ = 0;  // Changes that the sender has not been told of.
  bool started_ = false;
  bool sender_ended_ = false;
  bool closed_ = false;
};

}  // namespace rdmad::core
