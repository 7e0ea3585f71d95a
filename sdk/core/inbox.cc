#include "sdk/core/inbox.h"

namespace rdmad::core {

rdmad_message Inbox::Take() {
  if (free_.empty()) {
    free_.push_back(held_.size());
    held_.emplace_back();
  }
  const uint32_t index = free_.back();
  free_.pop_back();
  Held& held = held_[index];
  const Arrival& arrival = held.arrival = std::move(waiting_.front());
  waiting_.pop_front();
  arrival.CountRead(1);
  held.generation += 2;
  held.generation |= 1;  // So that no token is 0.
  return {arrival.data, arrival.size, arrival.sender->peer.name.c_str(),
          arrival.sender->peer.view(), uint64_t{held.generation} << 32 | index};
}

Arrival* Inbox::Find(uint64_t token) {
  const auto index = static_cast<uint32_t>(token);
  const bool is_held =
      index < held_.size() && held_[index].generation == token >> 32 && held_[index].arrival.origin;
  return is_held ? &held_[index].arrival : nullptr;
}

bool Inbox::Release(uint64_t token) {
  Arrival* arrival = Find(token);
  if (arrival == nullptr) return false;
  if (!arrival->kept) arrival->origin->OnReleased(*arrival);
  std::destroy_at(arrival);  // Assignment would let go of its origin before its memory.
  std::construct_at(arrival);
  free_.push_back(static_cast<uint32_t>(token));
  return true;
}

bool Inbox::Keep(uint64_t token) {
  Arrival* arrival = Find(token);
  if (arrival != nullptr && (arrival->buffer || arrival->pages || arrival->direct) &&
      !std::exchange(arrival->kept, true)) {
    arrival->origin->OnReleased(*arrival);
  }
  return arrival != nullptr;
}

bool Inbox::PutBack(uint64_t token) {
  Arrival* arrival = Find(token);
  if (arrival == nullptr) return false;
  arrival->CountRead(-1);
  arrival->MoveOutOfPlace();
  waiting_.push_front(std::move(*arrival));
  free_.push_back(static_cast<uint32_t>(token));
  return true;
}

std::set<std::shared_ptr<Backend>> Inbox::Origins() const {
  std::set<std::shared_ptr<Backend>> origins;
  for (const Arrival& arrival : waiting_) origins.insert(arrival.origin->shared_from_this());
  for (const Held& held : held_) {
    if (held.arrival.origin) origins.insert(held.arrival.origin->shared_from_this());
  }
  return origins;
}

}  // namespace rdmad::core
