// Exchanges one set of objects for another, as a reload does.
#include <set>

#include "server/resources/manager.h"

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

absl::Status Manager::CheckRetirements(std::span<const Retirement> retirements) {
  std::set<uint64_t> leaving;
  for (const Retirement& each : retirements) leaving.insert(each.handle);
  for (const Retirement& each : retirements) {
    RDMAD_ASSIGN_OR_RETURN(Object * object, objects_.Find({kOperator}, each.kind, {each.handle}));
    RDMAD_RETURN_IF_ERROR(CheckUnused(*object, leaving));
    if (each.successor == 0) continue;
    RDMAD_RETURN_IF_ERROR(objects_.Find({kOperator}, each.kind, {each.successor}).status());
  }
  return absl::OkStatus();
}

absl::Status Manager::CanRetire(std::span<const Retirement> retirements) {
  return control_.Call([&] { return CheckRetirements(retirements); });
}

absl::Status Manager::Retire(std::span<const Retirement> retirements) {
  RDMAD_RETURN_IF_ERROR(control_.Call([&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(CheckRetirements(retirements));
    std::vector<std::pair<Object*, std::string>> heirs;
    for (const Retirement& each : retirements) {
      if (each.successor == 0) continue;
      heirs.emplace_back(*objects_.Find({kOperator}, each.kind, {each.successor}),
                         (*objects_.Find({kOperator}, each.kind, {each.handle}))->identity().name);
    }
    for (const Retirement& each : retirements) {
      // It may have gone with one of its parts.
      const absl::StatusOr<Object*> object = objects_.Find({kOperator}, each.kind, {each.handle});
      if (object.ok()) DestroyWithUsers(**object);
    }
    for (const auto& [heir, name] : heirs) {
      objects_.Rename(*heir, name);
      for (const auto& [handle, user] : heir->users) RenamePart(*user, heir->kind(), name);
    }
    return absl::OkStatus();
  }));
  reaper_.Wait();
  return absl::OkStatus();
}

}  // namespace rdmad::resources
