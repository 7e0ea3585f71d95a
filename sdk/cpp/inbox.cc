#include "sdk/cpp/inbox.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace rdmad::sdk {
namespace {

constexpr uint64_t kClaimBudgetBytes = 64 << 20;
constexpr uint32_t kEntriesPerClaim =
    8;  // One in so many of the ring's entries is kept for claims.

}  // namespace

Inbox::Inbox(RawEndpoint& raw, PeerBook& peers, const EndpointOptions& options)
    : raw_(raw),
      peers_(peers),
      pool_(raw),
      max_size_(options.max_message_size),
      on_refusal_(options.on_refusal),
      claims_(std::max(1U, raw.rings().receive_depth() / kEntriesPerClaim)),
      slots_(raw.rings().receive_depth() - claims_.size()) {
  for (uint32_t claim = 0; claim < claims_.size(); ++claim) free_claims_.push_back(claim);
  for (uint32_t slot = 0; slot < slots_; ++slot) unposted_slots_.push_back(slot);
}

void Inbox::Finish(const rings::Completion& completion) {
  const auto index = static_cast<uint32_t>(completion.user_data);
  const Place place = index < slots_ ? SlotPlace(index) : claims_[index - slots_];
  if (!place.slot) {
    free_claims_.push_back(index - slots_);
    arriving_bytes_ -= place.size;
  }
  if (completion.status != 0) return Free(place);  // It is the sender who is told.
  if ((completion.flags & rings::kAnnouncement) != 0) {
    announced_.push_back(completion.length);
    return Free(place);
  }
  arrived_.push_back({completion, place});
}

void Inbox::Restock() {
  if (raw_.failure() != rings::Failure::kNone) return;
  // The ring has an entry for each slot and each claim, so it is never full.
  for (const uint32_t slot : unposted_slots_) {
    const Place place = SlotPlace(slot);
    raw_.rings().Post(rings::ReceiveEntry{.user_data = slot,
                                          .region = place.buffer.region,
                                          .offset = place.buffer.offset,
                                          .length = place.size,
                                          .flags = rings::kAnnounce});
  }
  unposted_slots_.clear();
  while (!announced_.empty() && ClaimOldest()) announced_.pop_front();
}

bool Inbox::ClaimOldest() {
  if (free_claims_.empty() || short_of_memory_) return false;
  const uint32_t announced = announced_.front();
  // A short claim refuses the message, and its length is the limit that the sender hears of.
  Place place{.size = std::min(announced, max_size_)};
  place.over_budget = budgeted_bytes_ + place.size > kClaimBudgetBytes;
  if (place.over_budget && over_budget_) return false;

  const absl::StatusOr<BufferPool::Buffer> buffer = pool_.Acquire(place.size);
  if (buffer.ok()) {
    place.buffer = *buffer;
  } else if (budgeted_bytes_ != 0 || over_budget_) {
    short_of_memory_ = true;
    return false;
  } else {
    place = {.buffer = pool_.OwnSlot(0)};
  }
  if (place.size < announced && on_refusal_) {
    const std::string refused = absl::StrCat("refused a message of ", announced, " bytes: ");
    on_refusal_(announced > max_size_
                    ? absl::OutOfRangeError(absl::StrCat(refused, "the limit is ", max_size_,
                                                         " bytes; raise it to take such messages"))
                    : absl::Status(buffer.status().code(),
                                   absl::StrCat(refused, buffer.status().message())));
  }

  if (place.over_budget) {
    over_budget_ = true;
  } else {
    budgeted_bytes_ += place.size;
  }
  arriving_bytes_ += place.size;
  const uint32_t claim = free_claims_.back();
  free_claims_.pop_back();
  claims_[claim] = place;
  raw_.rings().Post(rings::ReceiveEntry{.user_data = slots_ + claim,
                                        .region = place.buffer.region,
                                        .offset = place.buffer.offset,
                                        .length = place.size,
                                        .flags = rings::kClaim});
  return true;
}

MessageView Inbox::Take() {
  const Arrival& arrival = arrived_.front();
  MessageView view{{arrival.place.buffer.data, arrival.completion.length},
                   peers_.Sender(arrival.completion)};
  taken_ = arrival.place;
  arrived_.pop_front();
  return view;
}

bool Inbox::Release() {
  if (!taken_) return false;
  Free(*taken_);
  taken_.reset();
  return true;
}

Inbox::Place Inbox::SlotPlace(uint32_t slot) const {
  return {pool_.OwnSlot(raw_.rings().send_depth() + slot), std::min(kSlotBytes, max_size_), slot};
}

void Inbox::Free(const Place& place) {
  if (place.slot) return unposted_slots_.push_back(*place.slot);
  pool_.Release(place.buffer);
  short_of_memory_ = false;
  if (place.over_budget) {
    over_budget_ = false;
  } else {
    budgeted_bytes_ -= place.size;
  }
}

}  // namespace rdmad::sdk
