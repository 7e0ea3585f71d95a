#include "server/objects/objects.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace rdmad::resources {

namespace {

// Objects report their parts by name.
void RenamePart(Object& user, Kind part, const std::string& name) {
  switch (user.kind()) {
    case Kind::kMemoryRegion:
      static_cast<Region&>(user).info.domain = name;
      break;
    case Kind::kAddressHandle:
      static_cast<AddressHandle&>(user).info.domain = name;
      break;
    case Kind::kAddressVector:
      static_cast<Vector&>(user).info.domain = name;
      break;
    case Kind::kQueuePair: {
      QueuePairInfo& info = static_cast<QueuePair&>(user).info;
      if (part == Kind::kProtectionDomain) info.domain = name;
      if (part == Kind::kCompletionQueue) info.completion_queue = name;
      if (part == Kind::kAddressVector) info.vector = name;
      break;
    }
    case Kind::kProtectionDomain:
    case Kind::kCompletionQueue:
    case Kind::kEndpoint:
      break;
  }
}

}  // namespace

absl::Status Objects::AddOwner(OwnerId owner, const std::string& description,
                               std::shared_ptr<access::Account> account, Program program) {
  return threads_.Call(
      [&] { return table_.AddOwner(owner, description, std::move(account), std::move(program)); });
}

void Objects::RemoveOwner(OwnerId owner) {
  threads_.Call([&] {
    table_.RemoveOwner(owner);
    for (Object* object : table_.OwnedBy(owner)) table_.Remove(*object);
  });
}

absl::Status Objects::Delete(const Caller& caller, Kind kind, const Ref& ref) {
  BusyRegions busy;
  if (kind == Kind::kMemoryRegion) {
    RDMAD_ASSIGN_OR_RETURN(const RegionInfo region, Get<Region>(caller, ref));
    FindUsers(region.handle, busy);
  }
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(Object * object, table_.Find(caller, kind, ref));
    RDMAD_RETURN_IF_ERROR(CheckUnused(*object, busy));
    table_.Remove(*object);
    return absl::OkStatus();
  }));
  threads_.reaper.Wait();
  return absl::OkStatus();
}

void Objects::Destroy(Kind kind, uint64_t handle) {
  threads_.Call([&] {
    const absl::StatusOr<Object*> object = table_.Find({.admin = true}, kind, {handle});
    if (object.ok()) table_.Remove(**object);
  });
  threads_.reaper.Wait();
}

void Objects::FindUsers(uint64_t region, BusyRegions& busy) {
  for (size_t i = 0; i < threads_.engines.size(); ++i) {
    const auto ask = [&](engine::Loop& loop) { return loop.UsersOf(region); };
    std::ranges::copy(threads_.engines[i].Run(ask), std::back_inserter(busy[region]));
  }
}

Objects::BusyRegions Objects::FindUsers(std::span<const Retirement> retirements) {
  BusyRegions busy;
  for (const Retirement& each : retirements) {
    if (each.kind == Kind::kMemoryRegion) FindUsers(each.handle, busy);
  }
  return busy;
}

absl::Status Objects::CheckUnused(Object& object, const BusyRegions& busy,
                                  const std::set<uint64_t>& ignored) const {
  std::map<uint64_t, Object*> users = object.users;
  if (const auto queues = busy.find(object.identity().handle); queues != busy.end()) {
    for (const uint64_t handle : queues->second) {
      if (auto* queue = table_.At<QueuePair>(handle)) users[handle] = queue;
    }
  }
  std::erase_if(users, [&](const auto& user) { return ignored.contains(user.first); });
  if (users.empty()) return absl::OkStatus();

  constexpr size_t kMostNamed = 10;
  std::vector<std::string> names;
  std::string remedy = users.size() == 1 ? "delete that first" : "delete those first";
  for (const auto& [handle, user] : users) {
    if (names.size() < kMostNamed) names.push_back(Describe(*user));
    if (user->kind() == Kind::kEndpoint) {
      remedy = absl::StrCat("it goes when ", user->identity().owner_name, " closes the endpoint");
    }
  }
  if (users.size() > kMostNamed) names.push_back(absl::StrCat(users.size() - kMostNamed, " more"));
  return absl::FailedPreconditionError(
      absl::StrCat(Describe(object), " is in use by ", absl::StrJoin(names, ", "), "; ", remedy));
}

absl::Status Objects::CheckRetirements(std::span<const Retirement> retirements,
                                       const BusyRegions& busy) const {
  std::set<uint64_t> leaving;
  for (const Retirement& each : retirements) leaving.insert(each.handle);
  for (const Retirement& each : retirements) {
    RDMAD_ASSIGN_OR_RETURN(Object * object, table_.Find({kOperator}, each.kind, {each.handle}));
    RDMAD_RETURN_IF_ERROR(CheckUnused(*object, busy, leaving));
    if (each.successor == 0) continue;
    RDMAD_RETURN_IF_ERROR(table_.Find({kOperator}, each.kind, {each.successor}).status());
  }
  return absl::OkStatus();
}

absl::Status Objects::CanRetire(std::span<const Retirement> retirements) {
  const BusyRegions busy = FindUsers(retirements);
  return threads_.Call([&] { return CheckRetirements(retirements, busy); });
}

absl::Status Objects::Retire(std::span<const Retirement> retirements) {
  const BusyRegions busy = FindUsers(retirements);
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(CheckRetirements(retirements, busy));
    std::vector<std::pair<Object*, std::string>> heirs;
    for (const Retirement& each : retirements) {
      if (each.successor == 0) continue;
      heirs.emplace_back(*table_.Find({kOperator}, each.kind, {each.successor}),
                         (*table_.Find({kOperator}, each.kind, {each.handle}))->identity().name);
    }
    for (const Retirement& each : retirements) {
      // It may have gone with one of its parts.
      const absl::StatusOr<Object*> object = table_.Find({kOperator}, each.kind, {each.handle});
      if (object.ok()) table_.Remove(**object);
    }
    for (const auto& [heir, name] : heirs) {
      table_.Rename(*heir, name);
      for (const auto& [handle, user] : heir->users) RenamePart(*user, heir->kind(), name);
    }
    return absl::OkStatus();
  }));
  threads_.reaper.Wait();
  return absl::OkStatus();
}

absl::StatusOr<Attachment> Objects::Attach(const Caller& caller, Kind kind, uint64_t handle) {
  return threads_.Call([&]() -> absl::StatusOr<Attachment> {
    absl::StatusOr<Object*> found = table_.Find({caller.owner}, kind, {handle});
    if (!found.ok() && caller.admin) found = table_.Find({kOperator}, kind, {handle});
    RDMAD_ASSIGN_OR_RETURN(Object * object, found);
    return attachments_.Attach(caller.owner, *object);
  });
}

}  // namespace rdmad::resources
