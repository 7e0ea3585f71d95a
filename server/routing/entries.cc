#include "server/routing/entries.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad::resources {

static_assert(Entries::kMaxEntries <= engine::kSlots);

Entries::AddressKey Entries::KeyOf(const Address& address, uint64_t id) {
  if (address.qkey == kTransportQkey) return {{}, 0, 0, address.incarnation, id};
  return {address.gid.bytes, address.gid.IsZero() ? address.lid : 0, address.qpn, 0, id};
}

absl::Status Entries::CheckRoom() {
  if (by_id_.size() == kMaxEntries) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the vector is full, at ", kMaxEntries, " entries; remove some, or use a second vector"));
  }
  return access::Charge(charge_.account()).Add(access::Quota::kVectorEntries);
}

absl::StatusOr<Entry*> Entries::Add(Entry entry) {
  if (by_id_.size() == kMaxEntries) return CheckRoom();
  RDMAD_RETURN_IF_ERROR(charge_.Add(access::Quota::kVectorEntries));
  const uint64_t id = entry.id = entry.id != 0 ? entry.id : *slots_.Take();
  if (!entry.name.empty()) by_name_[entry.name] = id;
  if (!entry.hidden()) by_address_.insert(KeyOf(entry.address, id));
  hidden_ += entry.hidden() ? 1 : 0;
  return &by_id_.emplace_hint(by_id_.end(), id, std::move(entry))->second;
}

void Entries::Remove(uint64_t id) {
  const auto node = by_id_.extract(id);
  by_name_.erase(node.mapped().name);
  by_address_.erase(KeyOf(node.mapped().address, id));
  expired_.erase(id);
  hidden_ -= node.mapped().hidden() ? 1 : 0;
  slots_.Return(id);
  charge_.Remove(access::Quota::kVectorEntries);
}

void Entries::SetAddress(Entry& entry, const Address& address) {
  by_address_.erase(KeyOf(entry.address, entry.id));
  entry.address = address;
  if (!entry.hidden()) by_address_.insert(KeyOf(address, entry.id));
}

void Entries::RememberDeparture(const Entry& entry) {
  constexpr size_t kMaxDeparted = 4096;
  departed_by_name_[entry.name] = entry.id;
  const Entry kept{entry.id, entry.name, entry.address, entry.followed};
  if (departed_.insert_or_assign(entry.id, kept).second) departures_.push_back(entry.id);
  if (departures_.size() <= kMaxDeparted) return;
  const auto oldest = departed_.extract(departures_.front());
  departures_.pop_front();
  replaced_.erase(oldest.mapped().address.incarnation);
  const auto named = departed_by_name_.find(oldest.mapped().name);
  if (named != departed_by_name_.end() && named->second == oldest.key()) {
    departed_by_name_.erase(named);
  }
}

const Entry* Entries::Succeed(const Entry& member) {
  replaced_.erase(member.address.incarnation);
  const auto named = departed_by_name_.extract(member.name);
  const Entry* before = named ? FindDeparted(named.mapped()) : nullptr;
  if (before == nullptr || before->address.incarnation == member.address.incarnation)
    return nullptr;
  replaced_.insert(before->address.incarnation);
  return before;
}

const Entry* Entries::FindDeparted(uint64_t id) const {
  const auto found = departed_.find(id);
  return found != departed_.end() ? &found->second : nullptr;
}

Entry* Entries::Find(const EntryKey& key) {
  uint64_t id = 0;
  if (const auto* name = std::get_if<std::string>(&key)) {
    if (const auto found = by_name_.find(*name); found != by_name_.end()) id = found->second;
  } else if (const auto* address = std::get_if<Address>(&key)) {
    const auto newest = by_address_.lower_bound(KeyOf(*address, UINT64_MAX));
    if (newest != by_address_.end() && *newest >= KeyOf(*address, 0)) id = std::get<4>(*newest);
  } else if (const auto* sender = std::get_if<SenderId>(&key)) {
    id = sender->id;
  } else {
    id = std::get<uint64_t>(key);
  }
  const auto found = by_id_.find(id);
  return found != by_id_.end() ? &found->second : nullptr;
}

std::vector<Entry*> Entries::InsertedFor(const Address& address) {
  std::vector<Entry*> inserted;
  for (auto at = by_address_.lower_bound(KeyOf(address, UINT64_MAX));
       at != by_address_.end() && *at >= KeyOf(address, 0); ++at) {
    if (Entry& entry = by_id_.at(std::get<4>(*at)); !entry.followed) inserted.push_back(&entry);
  }
  return inserted;
}

void Entries::CarryRest(Archive& archive) {
  archive(expired_, departed_, departed_by_name_, replaced_, departures_);
  if (archive.loading()) slots_.Inherit(by_id_);
}

void Entry::Carry(Archive& archive) {
  archive(id, name, address, followed, flow_label, ports, withheld);
  const std::string problem = archive.Value(std::string(withheld ? no_pair.message() : ""));
  const auto options = archive.Value(hidden() ? std::optional(*handle_options) : std::nullopt);
  if (!archive.loading()) return;
  if (withheld) no_pair = absl::FailedPreconditionError(problem);
  if (options) handle_options = std::make_shared<RouteOptions>(*options);
}

}  // namespace rdmad::resources
