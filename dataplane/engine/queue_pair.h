#pragma once

#include <memory>
#include <vector>

#include "common/rings/work_reader.h"
#include "dataplane/engine/completion_queue.h"
#include "dataplane/engine/context.h"
#include "dataplane/engine/peer_table.h"
#include "dataplane/engine/ring_state.h"

namespace rdmad::engine {

// A client's two work rings: whether they are polled, and whether they have failed.
// DatagramQueuePair and MessageQueuePair give the requests their meaning. Engine thread only.
class QueuePair {
 public:
  QueuePair(Context& context, CompletionQueue& completions, PeerTable& peers, QueuePairSpec spec);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  virtual ~QueuePair() = default;

  const QueuePairSpec& spec() const noexcept { return spec_; }
  CompletionQueue& completions() noexcept { return completions_; }
  PeerTable& peers() noexcept { return peers_; }
  IdleTimer& idle() noexcept { return idle_; }
  bool active() const noexcept { return active_; }
  bool failed() const noexcept { return failed_; }

  Traffic& traffic() noexcept { return traffic_; }
  virtual Load load() noexcept = 0;
  QueuePairState state() noexcept;

  // Keeps it for `state`, since its completion will soon be gone.
  void NoteError(rings::Completion failed) noexcept;
  // Tells the next WorkWriter which slots are free. It is enough for one that reads no completion.
  void ShowRetired() noexcept;
  // For a new client, which will also read the completions that the last has left.
  void Resume() noexcept;

  // One turn. Returns how many requests it moved; 0 means that nothing can move now.
  virtual size_t Service() noexcept = 0;

  void Activate() noexcept {
    idle_.Reset();
    if (!active_) [[unlikely]]
      Unpark();
  }

  // True: a wake-up will come when there is work, and the caller drops us from its list.
  bool TryPark() noexcept;

  // Its vector has a new address for that peer.
  virtual void OnPeerMoved(const Peer& /*peer*/) { described_sender_ = rings::kNoPeer; }
  // Another incarnation has taken the name of that one.
  virtual void OnPeerReplaced(uint64_t /*incarnation*/) {}
  virtual void OnJoined(std::string_view /*name*/) {}
  virtual void OnGroupChanged(const transport::GroupTags& /*group*/) {
    described_sender_ = rings::kNoPeer;
  }
  // For direct rings: a completion that nothing asked for, and what has gone past the engine.
  virtual void Notify(const rings::Completion& /*news*/) {}
  virtual void CountUnread(uint32_t /*count*/) {}
  void CountDirect(const Traffic& more) noexcept;

  // Whether the client must be told who `sender`, the `peer` of a receive's completion, is.
  bool IsNewSender(uint64_t sender) const noexcept {
    return spec_.shape.managed && sender != described_sender_;
  }
  // For that receive, which must then have the flag kNewSender. `name` is for one that the vector
  // has no name for.
  void DescribeSender(const rings::Completion& receive, uint64_t user_data,
                      std::string_view name = {}) noexcept;

  // These four are as in Loop.
  virtual void Settle() noexcept {}
  void Carry(const transport::HandOver& hand_over);
  virtual void LetGo() noexcept {}
  void TakeOver();

  // Stops for good.
  void Fail(rings::Failure failure) noexcept;

  // For its deletion. True if a device may still touch the client's memory.
  bool Stop() noexcept;

  bool Uses(uint64_t region) const;

  // Keeps a region that is being deleted, for requests that were accepted just before.
  void KeepRegion(std::shared_ptr<void> region) { kept_regions_.push_back(std::move(region)); }

  // Leaves the engine. Returns what must outlive the device's queue pair.
  std::vector<std::shared_ptr<const void>> Detach();

 protected:
  // False if the client corrupted them, which fails the queue pair.
  bool Refresh(rings::SendReader& sends, rings::ReceiveReader& receives) noexcept {
    if (failed_) [[unlikely]]
      return false;
    // A client rings for receives first, so reading in this order never shows a send without them.
    if (sends.Refresh() && receives.Refresh()) [[likely]]
      return true;
    Fail(rings::Failure::kBadDoorbell);
    return false;
  }

  virtual std::pair<WorkRingState, WorkRingState> ring_states() noexcept = 0;
  virtual void CarryRequests(const transport::HandOver& hand_over) = 0;
  virtual void OnTakenOver() noexcept {}
  // True if nothing can move and the rings are parked.
  virtual bool TryParkRings() noexcept = 0;
  // False if a device may still touch the client's memory.
  virtual bool OnFailed() noexcept { return true; }
  virtual void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const = 0;
  // Gives back its completion slots, and lets go of all else that it has in the engine.
  virtual std::vector<std::shared_ptr<const void>> Abandon() = 0;

  Context& context_;
  rings::QueuePairHeader& header_;
  std::vector<std::shared_ptr<void>> kept_regions_;

 private:
  void Unpark() noexcept;
  void TellClient() noexcept;

  CompletionQueue& completions_;
  PeerTable& peers_;
  QueuePairSpec spec_;
  ActiveQueues::List& active_list_;
  bool failed_ = false;
  rings::Failure untold_ = rings::Failure::kNone;
  bool active_ = false;
  bool loaded_ = false;
  IdleTimer idle_;
  Traffic traffic_;
  uint64_t described_sender_ = rings::kNoPeer;
  std::optional<rings::Completion> last_error_;
};

}  // namespace rdmad::engine
