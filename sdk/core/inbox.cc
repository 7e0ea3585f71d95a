#include "sdk/core/inbox.h"

namespace rdmad::core {

Arrival* Inbox::Search(const Match& match) {
  if (Arrival* found = passed_over_.Find(match)) return found;
  while (!waiting_.empty() && !match.Takes(waiting_.front()) && PassOverOne()) {
  }
  const auto found =
      std::ranges::find_if(waiting_, [&](const Arrival& each) { return match.Takes(each); });
  return found != waiting_.end() ? &*found : nullptr;
}

bool Inbox::PassOverOne() {
  if (passed_over_.full()) return false;
  // Taken out first, so that the last one's room is given back at once.
  Arrival arrival = std::move(waiting_.front());
  waiting_.pop_front();
  if (!arrival.SetAside()) {
    waiting_.push_front(std::move(arrival));
    return false;
  }
  passed_over_.Add(std::move(arrival));
  return true;
}

rdmad_message Inbox::Take(Arrival& arrival) {
  arrival.MarkRead(true);
  if (waiting_.empty() || arrival.order < waiting_.front().order) [[unlikely]]
    return Hold(passed_over_.Remove(arrival));
  const uint64_t order = arrival.order;
  const rdmad_message message = Hold(std::move(arrival));
  if (order == waiting_.front().order) [[likely]] {
    waiting_.pop_front();
  } else {
    waiting_.erase(std::ranges::lower_bound(waiting_, order, {}, &Arrival::order));
  }
  return message;
}

rdmad_message Inbox::Hold(Arrival&& taken) {
  if (free_.empty()) {
    free_.push_back(held_.size());
    held_.emplace_back();
  }
  const uint32_t index = free_.back();
  free_.pop_back();
  Held& held = held_[index];
  std::destroy_at(&held.arrival);  // It is empty, and assignment would swap each field.
  const Arrival& arrival = *std::construct_at(&held.arrival, std::move(taken));
  held.generation += 2;
  held.generation |= 1;  // So that no token is 0.
  const rings::Envelope& envelope = arrival.envelope;
  return {arrival.data,
          arrival.size,
          arrival.sender->peer.name.c_str(),
          arrival.sender->peer.view(),
          uint64_t{held.generation} << 32 | index,
          arrival.tag(),
          envelope.kind >= rings::TagKind::kCall ? envelope.tag : 0,
          {static_cast<uint64_t>(envelope.kind)}};
}

Arrival* Inbox::FindHeld(uint64_t token) {
  const auto index = static_cast<uint32_t>(token);
  const bool is_held =
      index < held_.size() && held_[index].generation == token >> 32 && held_[index].arrival.origin;
  return is_held ? &held_[index].arrival : nullptr;
}

bool Inbox::Release(uint64_t token) {
  Arrival* arrival = FindHeld(token);
  if (arrival == nullptr) return false;
  if (!arrival->recycled) arrival->origin->Recycle(*arrival);
  if (!arrival->kept) arrival->origin->OnReleased();
  std::destroy_at(arrival);  // Assignment would let go of its origin before its memory.
  std::construct_at(arrival);
  free_.push_back(static_cast<uint32_t>(token));
  return true;
}

bool Inbox::Keep(uint64_t token) {
  Arrival* arrival = FindHeld(token);
  if (arrival != nullptr && (arrival->buffer || arrival->pages || arrival->direct) &&
      !std::exchange(arrival->kept, true)) {
    if (!std::exchange(arrival->recycled, true)) arrival->origin->Recycle(*arrival);
    arrival->origin->OnReleased();
  }
  return arrival != nullptr;
}

bool Inbox::PutBack(uint64_t token) {
  Arrival* arrival = FindHeld(token);
  if (arrival == nullptr) return false;
  if (arrival->envelope.kind == rings::TagKind::kReply && takes_replies_) return Release(token);
  arrival->MarkRead(false);
  arrival->MoveOutOfPlace();
  if (!passed_over_.empty() && arrival->order < passed_over_.all().rbegin()->first) {
    passed_over_.Add(std::move(*arrival));
  } else {
    const auto later = std::ranges::lower_bound(waiting_, arrival->order, {}, &Arrival::order);
    waiting_.insert(later, std::move(*arrival));
  }
  free_.push_back(static_cast<uint32_t>(token));
  return true;
}

std::set<std::shared_ptr<Backend>> Inbox::Origins() const {
  std::set<std::shared_ptr<Backend>> origins;
  for (const Arrival& arrival : waiting_) origins.insert(arrival.origin->shared_from_this());
  for (const auto& [order, arrival] : passed_over_.all())
    origins.insert(arrival.origin->shared_from_this());
  for (const Held& held : held_) {
    if (held.arrival.origin) origins.insert(held.arrival.origin->shared_from_this());
  }
  return origins;
}

}  // namespace rdmad::core
