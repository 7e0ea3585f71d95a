#include "server/objects/object_table.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::resources {
namespace {

struct KindNames {
  const char* full;
  const char* command;
};

const KindNames& NamesOf(Kind kind) {
  static constexpr std::array<KindNames, 7> kNames = {{{"protection domain", "pd"},
                                                       {"memory region", "mr"},
                                                       {"completion queue", "cq"},
                                                       {"queue pair", "qp"},
                                                       {"address handle", "ah"},
                                                       {"address vector", "av"},
                                                       {"endpoint", "endpoint"}}};
  return kNames[static_cast<size_t>(kind)];
}

// Its memory file, and a completion queue's two wake-up sockets.
uint64_t DescriptorsOf(Kind kind) {
  if (kind == Kind::kCompletionQueue) return 3;
  return kind == Kind::kMemoryRegion || kind == Kind::kQueuePair ? 1 : 0;
}

std::string HowToList(Kind kind) {
  return absl::StrCat("`rdmactl ", NamesOf(kind).command, " list` shows those that exist");
}

}  // namespace

std::string ToString(Kind kind) { return NamesOf(kind).full; }

std::string Describe(Object& object) {
  return absl::StrCat(ToString(object.kind()), " ", Quote(object.identity().name));
}

absl::Status ObjectTable::AddOwner(OwnerId owner, const std::string& name,
                                   std::shared_ptr<access::Account> account, Program program) {
  access::Charge charge(std::move(account));
  RDMAD_RETURN_IF_ERROR(charge.Add(access::Quota::kSessions));
  owners_.emplace(owner, Owner{name, std::move(charge), std::move(program)});
  return absl::OkStatus();
}

std::string ObjectTable::NameOf(OwnerId owner) const {
  const auto found = owners_.find(owner);
  return found != owners_.end() ? found->second.name : "";
}

Program ObjectTable::ProgramOf(OwnerId owner) const {
  const auto found = owners_.find(owner);
  return found != owners_.end() ? found->second.program : Program();
}

access::Charge ObjectTable::NewCharge(OwnerId owner) const {
  const auto found = owners_.find(owner);
  return access::Charge(found != owners_.end() ? found->second.charge.account() : nullptr);
}

absl::Status ObjectTable::CheckNew(OwnerId owner, Kind kind, const std::string& name) const {
  threads_.AssertOnControl();
  if (!owners_.contains(owner)) {
    return absl::UnauthenticatedError("the session has ended; open a new one");
  }
  if (name.empty()) return absl::OkStatus();
  RDMAD_RETURN_IF_ERROR(ValidateName(ToString(kind) + " name", name));
  if (!by_name_.contains({kind, name, owner})) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(ToString(kind), " ", Quote(name),
                   " already exists; choose another name, or delete it first"));
}

absl::Status ObjectTable::AddObject(OwnerId owner, const std::string& name,
                                    std::unique_ptr<Object> object) {
  const Kind kind = object->kind();
  RDMAD_RETURN_IF_ERROR(CheckNew(owner, kind, name));
  if (object->charge.account() == nullptr) object->charge = NewCharge(owner);
  RDMAD_RETURN_IF_ERROR(object->charge.Add(access::Quota::kObjects));
  RDMAD_RETURN_IF_ERROR(object->charge.Add(access::Quota::kDescriptors, DescriptorsOf(kind)));
  const std::optional<uint64_t> handle =
      object->identity().handle != 0 ? object->identity().handle : slots_.Take();
  if (!handle) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon holds its limit of ", engine::kSlots, " objects; delete some"));
  }
  std::string chosen = name;
  while (chosen.empty() || by_name_.contains({kind, chosen, owner})) {
    chosen = absl::StrCat(NamesOf(kind).command, "-", runtime::NextGeneration());
  }
  object->identity() = {*handle, chosen, owner, owners_.at(owner).name};
  for (Object* part : object->parts) part->users[*handle] = object.get();
  by_name_[{kind, chosen, owner}] = object.get();
  by_owner_[{owner, kind, *handle}] = by_owner_[{kAnyOwner, kind, *handle}] = object.get();
  ++counts_[static_cast<size_t>(kind)];
  objects_[*handle] = std::move(object);
  return absl::OkStatus();
}

void ObjectTable::Remove(Object& object) {
  threads_.AssertOnControl();
  while (!object.users.empty()) Remove(*object.users.rbegin()->second);
  if (object.release) object.release();
  const Identity identity = object.identity();
  const Kind kind = object.kind();
  for (Object* part : object.parts) part->users.erase(identity.handle);
  by_name_.erase({kind, identity.name, identity.owner});
  by_owner_.erase({identity.owner, kind, identity.handle});
  by_owner_.erase({kAnyOwner, kind, identity.handle});
  --counts_[static_cast<size_t>(kind)];
  slots_.Return(identity.handle);
  objects_.erase(identity.handle);
}

void ObjectTable::Rename(Object& object, const std::string& name) {
  Identity& identity = object.identity();
  by_name_.erase({object.kind(), identity.name, identity.owner});
  identity.name = name;
  by_name_[{object.kind(), name, identity.owner}] = &object;
}

absl::StatusOr<Object*> ObjectTable::Find(const Caller& caller, Kind kind, const Ref& ref) const {
  threads_.AssertOnControl();
  if (ref.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("no ", ToString(kind), " was given; give its name or handle"));
  }
  if (ref.handle == 0) return FindByName(caller, kind, ref.name);
  const auto found = by_owner_.find({caller.admin ? kAnyOwner : caller.owner, kind, ref.handle});
  if (found != by_owner_.end()) return found->second;
  return absl::NotFoundError(absl::StrCat("no ", ToString(kind), " has handle ", ref.handle,
                                          ": it was deleted, or is another session's; ",
                                          HowToList(kind)));
}

absl::StatusOr<Object*> ObjectTable::FindByName(const Caller& caller, Kind kind,
                                                const std::string& name) const {
  if (const auto own = by_name_.find({kind, name, caller.owner}); own != by_name_.end()) {
    return own->second;
  }
  const auto first = by_name_.lower_bound({kind, name, 0});
  const auto end = by_name_.upper_bound({kind, name, UINT64_MAX});
  if (!caller.admin || first == end) {
    return absl::NotFoundError(
        absl::StrCat("there is no ", ToString(kind), " ", Quote(name), "; ", HowToList(kind)));
  }
  if (std::next(first) == end) return first->second;
  return absl::InvalidArgumentError(absl::StrCat("several sessions have a ", ToString(kind), " ",
                                                 Quote(name), "; give its handle instead"));
}

absl::Status ObjectTable::CheckOwner(const Caller& caller, Object& object) {
  if (object.identity().owner == caller.owner) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(Describe(object), " belongs to ", object.identity().owner_name,
                   ", and only its owner can use or change it; create your own"));
}

std::vector<Object*> ObjectTable::List(const Caller& caller, Kind kind, uint64_t after,
                                       size_t limit) const {
  const OwnerId owner = caller.admin ? kAnyOwner : caller.owner;
  const auto end = by_owner_.upper_bound({owner, kind, UINT64_MAX});
  std::vector<Object*> page;
  for (auto at = by_owner_.upper_bound({owner, kind, after}); at != end && page.size() < limit;
       ++at) {
    page.push_back(at->second);
  }
  return page;
}

std::vector<Object*> ObjectTable::OwnedBy(OwnerId owner) const {
  std::vector<Object*> owned;
  const auto end = by_owner_.lower_bound({owner + 1, Kind{}, 0});
  for (auto at = by_owner_.lower_bound({owner, Kind{}, 0}); at != end; ++at) {
    owned.push_back(at->second);
  }
  std::sort(owned.begin(), owned.end(),
            [](Object* a, Object* b) { return a->identity().handle > b->identity().handle; });
  return owned;
}

std::vector<OwnerId> ObjectTable::owners() const {
  std::vector<OwnerId> ids;
  ids.reserve(owners_.size());
  for (const auto& [id, name] : owners_) ids.push_back(id);
  return ids;
}

}  // namespace rdmad::resources
