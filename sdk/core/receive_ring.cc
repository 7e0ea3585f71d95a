#include "sdk/core/receive_ring.h"

#include <algorithm>

namespace rdmad::core {
namespace {

constexpr uint32_t kEntriesPerClaim = 8;  // One in so many of the ring's entries is for claims.
// Beyond so many, an announcement keeps its slot, so that senders wait. Those that senders have
// abandoned would otherwise pile up, and the engine bears only so many without an answer.
constexpr size_t kMostAnnounced = 4096;
constexpr std::chrono::seconds kMemoryRetry{1};

}  // namespace

ReceiveRing::ReceiveRing(const Options& options, rings::EndpointRings& rings, BufferPool& pool,
                         const Slots& slots)
    : options_(options),
      rings_(rings),
      pool_(pool),
      slots_(slots),
      claims_(options.datagrams() ? 0 : std::max(1U, rings.receive_depth() / kEntriesPerClaim)),
      slot_count_(rings.receive_depth() - claims_.size()),
      claim_limit_(options.gateway() ? 0 : claims_.size()) {
  for (uint32_t claim = 0; claim < claims_.size(); ++claim) free_claims_.push_back(claim);
  for (uint32_t slot = 0; slot < slot_count_; ++slot) PostSlot(slot);
}

// The ring has an entry for each slot and each claim, so it is never full.
void ReceiveRing::PostSlot(uint32_t slot) {
  const bool datagrams = options_.datagrams();
  rings_.Post(rings::ReceiveEntry{
      .user_data = slot,
      .region = slots_.region,
      .offset = slots_.offset + uint64_t{slot} * slots_.bytes,
      .length = datagrams ? slots_.bytes : std::min(slots_.bytes, options_.max_message_size),
      .flags = datagrams ? uint8_t{0} : rings::kAnnounce});
}

bool ReceiveRing::Finish(const rings::Completion& completion, Arrival& arrival) {
  const auto index = static_cast<uint32_t>(completion.user_data);
  const bool failed = completion.status != 0;  // It is the sender who is told.
  arrival.size = completion.length;
  arrival.envelope = completion.envelope();
  if (index < slot_count_) [[likely]] {
    const bool announcement = !failed && (completion.flags & rings::kAnnouncement) != 0;
    if (announcement) announced_.push_back({completion.length, completion.peer});
    if (announcement && announced_.size() > kMostAnnounced) {
      withheld_slots_.push_back(index);
    } else if (failed || announcement) {
      PostSlot(index);
    }
    arrival.slot = index;
    arrival.data = slots_.memory + slots_.offset + uint64_t{index} * slots_.bytes;
    return !failed && !announcement;
  }
  Claim claim = std::move(claims_[index - slot_count_]);
  free_claims_.push_back(index - slot_count_);
  if (!claim.buffer) return false;
  arriving_bytes_ -= claim.size;
  placed_sender_ = rings::kNoPeer;
  const bool unclaimed = (completion.flags & rings::kAnnouncement) != 0;
  if (unclaimed) announced_.push_front({claim.size, completion.peer, unclaimed});
  if (failed || unclaimed) {
    ReturnToBudget(claim.buffer, claim.size);
    return false;
  }
  arrival.data = claim.data;
  arrival.buffer = std::move(claim.buffer);
  return true;
}

void ReceiveRing::Release(const Arrival& arrival) {
  if (!arrival.buffer) return PostSlot(arrival.slot);
  ReturnToBudget(arrival.buffer, arrival.size);
}

void ReceiveRing::ReturnToBudget(const Buffer& buffer, uint32_t size) {
  if (buffer.region() == 0) return;  // It was claimed in place.
  short_of_memory_ = false;
  if (buffer.data() == over_budget_) {
    over_budget_ = nullptr;
  } else {
    budgeted_bytes_ -= size;
  }
}

void ReceiveRing::ClaimAnnounced() {
  while (!announced_.empty() && ClaimOldest()) {
  }
}

bool ReceiveRing::AllAnnouncedBy(uint64_t sender) const {
  return std::ranges::all_of(announced_,
                             [&](const Announced& each) { return each.sender == sender; });
}

uint32_t ReceiveRing::NextToPlace(size_t bytes) const {
  if (announced_.empty()) return 0;
  const Announced& next = announced_.front();
  const bool fits = next.size >= kLeastInPlaceBytes && next.size <= bytes &&
                    next.size <= options_.max_message_size;
  const auto is_anothers = [&](const Claim& claim) {
    return claim.buffer && claim.sender != next.sender;
  };
  return fits && !next.unclaimed && AllAnnouncedBy(next.sender) &&
                 std::ranges::none_of(claims_, is_anothers)
             ? next.size
             : 0;
}

bool ReceiveRing::ClaimInPlace(const Buffer& target) {
  Claim claim{.size = announced_.front().size, .data = target.data()};
  if (free_claims_.size() != claims_.size()) return false;
  // Its pages stay untouched unless the message has to move there.
  announced_.front().unclaimed = static_cast<bool>(Buffer::OnHeap(claim.size, claim.buffer));
  if (!claim.buffer) return false;
  placed_sender_ = announced_.front().sender;
  PostClaim(std::move(claim), target);
  return true;
}

bool ReceiveRing::ClaimOldest() {
  if (free_claims_.empty() || short_of_memory_ ||
      claims_.size() - free_claims_.size() >= claim_limit_) {
    return false;
  }
  const uint32_t size = announced_.front().size;
  const bool over_budget = budgeted_bytes_ + size > rings::kReceiveBudgetBytes;
  // A claim with no memory refuses the message, and its length is the limit that the sender hears
  // of.
  Claim claim;
  Error refusal;
  if (size > options_.max_message_size) {
    claim.size = options_.max_message_size;
    refusal = {RDMAD_REFUSED, "the limit is " + std::to_string(claim.size) +
                                  " bytes; raise it to take such messages"};
  } else {
    if (over_budget && over_budget_ != nullptr) return false;
    refusal = pool_.Acquire(size, /*first_of_peer=*/false, claim.buffer);
    if (refusal.status == RDMAD_TIMED_OUT) return false;
    short_of_memory_ = refusal && (budgeted_bytes_ != 0 || over_budget_ != nullptr);
    if (short_of_memory_) {
      pool_.Schedule(kMemoryRetry, [this] { short_of_memory_ = false; });
      return false;
    }
  }

  if (!refusal) {
    claim.size = size;
    claim.data = claim.buffer.data();
    if (over_budget) {
      over_budget_ = claim.buffer.data();
    } else {
      budgeted_bytes_ += size;
    }
  } else if (options_.on_refusal) {
    options_.on_refusal({refusal.status, "refused a message of " + std::to_string(size) +
                                             " bytes: " + refusal.text});
  }
  PostClaim(std::move(claim), {});
  return true;
}

// The message lands in the claim's own buffer, unless there is a `target`.
void ReceiveRing::PostClaim(Claim claim, const Buffer& target) {
  rings::ReceiveEntry entry{
      .user_data = slot_count_ + free_claims_.back(), .length = claim.size, .flags = rings::kClaim};
  if (const Buffer& memory = target ? target : claim.buffer) {
    entry.region = memory.region();
    entry.offset = memory.offset();
    arriving_bytes_ += claim.size;
  }
  rings_.Post(entry);
  claim.sender = announced_.front().sender;
  claims_[free_claims_.back()] = std::move(claim);
  free_claims_.pop_back();
  announced_.pop_front();
  if (withheld_slots_.empty()) return;
  PostSlot(withheld_slots_.back());
  withheld_slots_.pop_back();
}

}  // namespace rdmad::core
