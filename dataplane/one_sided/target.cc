#include "dataplane/one_sided/target.h"

#include <cstring>

#include "dataplane/transport/wire.h"

namespace rdmad::one_sided {
namespace {

// Requests beyond these are dropped, and their initiators ask again.
constexpr size_t kMostParts = 4096;
constexpr size_t kMostPartsOfOnePeer = 2 * size_t{kPartWindow};
// Then the initiator that we pulled from has gone. If it has not, it asks again.
constexpr uint32_t kTicksOfPulling = 40;

}  // namespace

rings::GrantKey Target::Share(const GrantSpec& spec, uint64_t secret) {
  grants_[++last_generation_] = {spec, secret};
  ++grants_by_region_[spec.memory.region];
  const bool expires = spec.expires_at != transport::kNever;
  return {last_generation_, secret, expires ? static_cast<uint64_t>(spec.expires_at.count()) : 0};
}

bool Target::Revoke(uint64_t generation, uint64_t user_data) {
  const auto grant = grants_.find(generation);
  if (grant == grants_.end() || grant->second.revoking) return false;
  grant->second.revoking = user_data;
  if (grant->second.parts != 0)
    CutShort([&](const Part& part) { return part.generation == generation; });
  ForgetIfRevoked(generation);
  return true;
}

void Target::ForgetIfRevoked(uint64_t generation) {
  const auto found = grants_.find(generation);
  if (found == grants_.end() || !found->second.revoking || found->second.parts != 0) return;
  const Grant grant = found->second;
  grants_.erase(found);
  if (--grants_by_region_[grant.memory.region] == 0) grants_by_region_.erase(grant.memory.region);
  owner_.OnRevoked(*grant.revoking);
}

// A stream cannot skip a message that has begun, so its other parts end too, and are asked for
// again.
void Target::CutShort(absl::FunctionRef<bool(const Part&)> chosen) {
  for (auto next = parts_.begin(); next != parts_.end();) {
    const auto [peer, number] = next->first;
    const State state = next->second.state;
    if (!chosen(next->second)) {
      ++next;
    } else if (state == State::kPulling) {
      next = Erase(next);
    } else {
      lanes_.AbortData(peer, /*sent=*/state == State::kSending);
      ++next;
    }
  }
}

Target::Parts::iterator Target::Erase(Parts::iterator part) {
  const auto next = std::next(part);
  const uint64_t generation = part->second.generation;
  Parts::node_type node = parts_.extract(part);
  if (spare_parts_.size() < kMostPartsOfOnePeer) spare_parts_.push_back(std::move(node));
  --grants_.at(generation).parts;
  ForgetIfRevoked(generation);
  return next;
}

void Target::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  for (const auto& [region, count] : grants_by_region_) visit(region);
}

std::optional<Signal> Target::Check(const Request& request, uint64_t peer,
                                    transport::Time now) const {
  const rings::GrantKey& key = request.grant;
  const auto found = grants_.find(key.generation);
  if (found == grants_.end()) {
    if (key.generation == 0 || key.generation > last_generation_) return Signal::kBadToken;
    const bool expired = key.expires_at != 0 && std::cmp_less_equal(key.expires_at, now.count());
    return expired ? Signal::kExpired : Signal::kRevoked;
  }
  const Grant& grant = found->second;
  if (key.secret != grant.secret) return Signal::kBadToken;
  if (now >= grant.expires_at) return Signal::kExpired;
  if (grant.revoking) return Signal::kRevoked;
  if (grant.peer != 0 && grant.peer != peer) return Signal::kWrongPeer;
  if ((request.access != rings::kRead && request.access != rings::kWrite) ||
      (grant.access & request.access) == 0) {
    return Signal::kAccessDenied;
  }
  if (!grant.memory.Holds(0, request.end)) return Signal::kOutOfRange;
  return std::nullopt;
}

bool Target::HasRoomFor(uint64_t peer) const {
  const auto own =
      std::distance(parts_.lower_bound({peer, 0}), parts_.upper_bound({peer, UINT64_MAX}));
  return parts_.size() < kMostParts && std::cmp_less(own, kMostPartsOfOnePeer);
}

void Target::OnRequest(const Event& event, transport::Time now) {
  const auto answer = [&](Signal signal) { lanes_.Send(event.peer, event.part, signal); };
  transport::wire::Reader reader(event.bytes);
  Request request{};
  if (!reader.Get(request) || event.part == 0 || event.part >= kPartLimit) return;
  if (const auto known = parts_.find({event.peer, event.part}); known != parts_.end()) {
    if (known->second.state == State::kPulling) answer(Signal::kPull);
    return;
  }
  if (const std::optional<Signal> refusal = Check(request, event.peer, now))
    return answer(*refusal);
  if (reader.rest().empty()) return answer(Signal::kDone);
  if (!HasRoomFor(event.peer)) return;

  Parts::iterator place;
  if (spare_parts_.empty()) {
    place = parts_.try_emplace({event.peer, event.part}).first;
  } else {
    spare_parts_.back().key() = {event.peer, event.part};
    place = parts_.insert(std::move(spare_parts_.back())).position;
    spare_parts_.pop_back();
  }
  Part& part = place->second;
  Grant& grant = grants_.at(request.grant.generation);
  ++grant.parts;
  part.generation = request.grant.generation;
  part.state = request.access == rings::kWrite ? State::kPulling : State::kSending;
  part.ticks = 0;
  part.scatter.Clear();
  for (RemoteRange range{}; !reader.rest().empty();) {
    if (!reader.Get(range) || !grant.memory.Holds(range.offset, range.length) ||
        range.length == 0 || range.length > kPartBytes - part.scatter.bytes()) {
      Erase(place);
      return answer(Signal::kOutOfRange);
    }
    part.scatter.Add(&grant.memory.bytes[range.offset], range.length);
  }
  if (part.state == State::kPulling) return answer(Signal::kPull);
  lanes_.SendData(event.peer, event.part, Signal::kReadData, grant.memory.region, part.scatter);
}

void Target::OnDrop(const Event& event) {
  const auto part = parts_.find({event.peer, event.part});
  if (part != parts_.end() && part->second.state == State::kPulling) Erase(part);
}

// After a refusal the initiator asks again, and so hears why.
void Target::OnOffer(const Event& event, transport::Time now) {
  const auto found = parts_.find({event.peer, event.part});
  if (found == parts_.end() || found->second.state != State::kPulling) return lanes_.Refuse();
  Part& part = found->second;
  const Grant& grant = grants_.at(part.generation);
  if (event.length != part.scatter.bytes() || now >= grant.expires_at) {
    Erase(found);
    return lanes_.Refuse();
  }
  part.state = State::kReceiving;
  lanes_.Claim(event, grant.memory.region, part.scatter);
}

void Target::OnDataEnd(const Event& event) {
  const auto part = parts_.find({event.peer, event.part});
  if (event.verdict.result == transport::Result::kOk) {
    owner_.OnMoved(event.sent, part->second.scatter.bytes());
  } else if (event.verdict.result == transport::Result::kCancelled ||
             (event.sent && event.verdict.result == transport::Result::kClosed)) {
    // One end has aborted the stream, and the initiator may not have seen this part's offer.
    lanes_.Send(event.peer, event.part, Signal::kAgain);
  }
  Erase(part);
}

void Target::OnTick(transport::Time now) {
  for (auto& [key, part] : parts_) ++part.ticks;
  CutShort([&](const Part& part) {
    return now >= grants_.at(part.generation).expires_at ||
           (part.state == State::kPulling && part.ticks >= kTicksOfPulling);
  });
}

void Target::Carry(const transport::HandOver& hand_over) {
  Archive& archive = hand_over.archive;
  archive(last_generation_, grants_, grants_by_region_);
  if (archive.loading()) {
    for (auto& [generation, grant] : grants_) hand_over.Require(owner_.Relocate(grant.memory));
  }
  archive(parts_);
  for (auto& [key, part] : parts_)
    part.scatter.Carry(archive, grants_[part.generation].memory.bytes.data());
}

const transport::Scatter* Target::ScatterOf(uint64_t peer, uint64_t part) const {
  const auto found = parts_.find({peer, part});
  return found != parts_.end() ? &found->second.scatter : nullptr;
}

}  // namespace rdmad::one_sided
