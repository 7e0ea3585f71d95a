#include "server/declared/maker.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "server/declared/entry_change.h"
#include "server/declared/live_objects.h"
#include "server/ports/ports.h"

namespace rdmad::declared {
namespace {

template <typename Info>
absl::StatusOr<uint64_t> HandleOf(const absl::StatusOr<Info>& made) {
  RDMAD_RETURN_IF_ERROR(made.status());
  return made->handle;
}

}  // namespace

absl::StatusOr<uint64_t> Maker::Make(config::ObjectKind kind, const std::string& name,
                                     const config::Declaration& object,
                                     const Handles& parts) const {
  using enum config::ObjectKind;
  std::map<config::ObjectKind, resources::Ref> part;
  for (const config::ObjectId& id : object.parts()) {
    const auto found = parts.find(id);
    if (found == parts.end()) return absl::UnavailableError("it needs " + ToString(id));
    part[id.kind].handle = found->second;
  }
  RDMAD_ASSIGN_OR_RETURN(const std::string port, PortFor(object));
  const auto number = [&](const char* key, uint32_t otherwise = 0) {
    return static_cast<uint32_t>(object.Number(key).value_or(otherwise));
  };
  switch (kind) {
    case kPd:
      return HandleOf(resources_.memory().CreateDomain(kAsOperator, name, port));
    case kMr:
      return HandleOf(resources_.memory().CreateRegion(kAsOperator, name, part[kPd],
                                                       object.Number("size").value_or(0)));
    case kCq:
      return HandleOf(resources_.queues().CreateCompletionQueue(
          kAsOperator, {name, port, number("depth"), object.Number("completion_vector")}));
    case kAh: {
      RDMAD_ASSIGN_OR_RETURN(const Address destination, ParseLabelledAddress(object.Text("gid")));
      return HandleOf(resources_.addresses().CreateAddressHandle(kAsOperator, name, part[kPd],
                                                                 destination, object.route()));
    }
    case kAv:
      return MakeVector(name, part[kPd], object);
    case kQp:
      break;
  }
  return HandleOf(resources_.queues().CreateQueuePair(
      kAsOperator, {name, part[kPd], part[kCq], part[kAv], number("send_depth"),
                    number("receive_depth"), number("qkey", kDefaultQkey)}));
}

absl::StatusOr<std::string> Maker::PortFor(const config::Declaration& object) const {
  std::string device = object.Text("device");
  if (device.empty()) return device;
  std::string unusable;
  std::vector<std::string> names;
  for (const resources::PortReport& port : resources_.ports().ListPorts()) {
    std::string name = resources::PortName(port.info);
    names.push_back(port.rail.empty() ? name : absl::StrCat(name, " (rail=", port.rail, ")"));
    if (!resources::NamesPort(device, port)) continue;
    if (port.problem.ok()) return name;
    unusable = name;
  }
  if (!unusable.empty()) return unusable;
  return absl::NotFoundError(absl::StrCat("`device` ", Quote(device),
                                          " is no port of this daemon; choose from ",
                                          absl::StrJoin(names, ", ")));
}

absl::StatusOr<uint64_t> Maker::MakeVector(const std::string& name, const resources::Ref& domain,
                                           const config::Declaration& object) const {
  RDMAD_ASSIGN_OR_RETURN(
      const resources::VectorInfo vector,
      endpoints_.CreateVector(kAsOperator, name, domain, object.Text("follow"), object.route()));
  absl::Status filled = InsertEntries(resources_, vector.handle, object.entries);
  if (filled.ok()) return vector.handle;
  resources_.objects().Destroy(resources::Kind::kAddressVector, vector.handle);
  return filled;
}

bool MayPass(const absl::Status& failure) {
  return absl::IsUnavailable(failure) || absl::IsFailedPrecondition(failure) ||
         absl::IsAborted(failure);
}

}  // namespace rdmad::declared
