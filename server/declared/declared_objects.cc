#include "server/declared/declared_objects.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/config/text_file.h"
#include "server/declared/live_objects.h"
#include "server/ports/ports.h"

namespace rdmad::declared {
namespace {

constexpr std::chrono::seconds kBetweenRounds{1};
constexpr std::chrono::milliseconds kBetweenTries{2};  // Lets a reload have the lock.

std::string WaitingLine(const config::ObjectId& id, const std::string& reason) {
  return absl::StrCat(ToString(id), " cannot be made yet, and will be tried again: ", reason);
}

// A rail of one port means the same on other hosts, which the port's name may not.
std::string PortableName(const std::string& name, const std::vector<resources::PortReport>& ports) {
  for (const resources::PortReport& port : ports) {
    if (resources::PortName(port.info) != name || port.rail.empty()) continue;
    std::string rail = "rail=" + port.rail;
    const auto on_rail = [&](const auto& each) { return resources::NamesPort(rail, each); };
    if (std::count_if(ports.begin(), ports.end(), on_rail) == 1) return rail;
  }
  return name;
}

}  // namespace

DeclaredObjects::DeclaredObjects(resources::Resources& resources, endpoints::Endpoints& endpoints)
    : resources_(resources),
      maker_(resources, endpoints),
      retrier_([this](const std::stop_token& stop) { KeepTrying(stop); }) {}

absl::StatusOr<Outcome> DeclaredObjects::Apply(config::Declarations declared) {
  const std::lock_guard lock(mutex_);
  Outcome outcome;
  RDMAD_ASSIGN_OR_RETURN(outcome.changes, Transit(resources_, maker_, std::move(declared), state_));
  for (const auto& [id, reason] : state_.waiting) {
    outcome.waiting.push_back(WaitingLine(id, reason));
  }
  applied_.notify_all();
  return outcome;
}

absl::StatusOr<std::string> DeclaredObjects::Export() {
  const std::lock_guard lock(mutex_);
  const LiveObjects live(resources_);
  const std::vector<resources::PortReport> ports = resources_.ports().ListPorts();
  config::Declarations objects;
  for (const auto& [id, object] : live.all()) {
    config::Declaration& exported = objects[id];
    exported.values = object.values;
    if (live.port_count() == 1) exported.values.erase("device");  // So it fits other hosts too.
    if (const auto device = exported.values.find("device"); device != exported.values.end()) {
      device->second = PortableName(std::get<std::string>(device->second), ports);
    }
    // In the file's own words, so that the two agree if this is appended to it.
    const auto declared = state_.declared.find(id);
    if (declared != state_.declared.end() && live.Difference(id, declared->second).empty()) {
      for (const auto& [key, value] : declared->second.values) exported.values[key] = value;
    }
    if (id.kind != config::ObjectKind::kAv) continue;
    RDMAD_ASSIGN_OR_RETURN(exported.entries, InsertedEntries(resources_, object.handle));
  }
  for (const auto& [id, reason] : state_.waiting) objects.try_emplace(id, state_.declared.at(id));
  // A part may have been deleted by hand, or made between two of the lists. Parts come first.
  for (auto at = objects.begin(); at != objects.end();) {
    const std::vector<config::ObjectId> parts = at->second.parts();
    const auto present = [&](const config::ObjectId& part) { return objects.contains(part); };
    at = std::all_of(parts.begin(), parts.end(), present) ? std::next(at) : objects.erase(at);
  }
  std::string text = ToToml(objects);
  if (text.size() <= config::kMaxFileBytes) return text;
  return absl::ResourceExhaustedError(
      absl::StrCat("the objects take more than the ", config::kMaxFileBytes >> 20,
                   " MiB that a config file may have; put large sets of peers in groups"));
}

void DeclaredObjects::KeepTrying(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto pause = [&](auto time) {
    applied_.wait_for(lock, stop, time, [] { return false; });
    return !stop.stop_requested();
  };
  while (applied_.wait(lock, stop, [this] { return !state_.waiting.empty(); }) &&
         pause(kBetweenRounds)) {
    auto next = state_.waiting.begin();
    while (next != state_.waiting.end()) {
      const config::ObjectId id = next->first;
      Retry(id);
      if (!pause(kBetweenTries)) return;
      next = state_.waiting.upper_bound(id);
    }
  }
}

void DeclaredObjects::Retry(const config::ObjectId& id) {
  const absl::StatusOr<uint64_t> handle =
      maker_.Make(id.kind, id.name, state_.declared.at(id), state_.handles);
  if (handle.ok()) {
    state_.handles[id] = *handle;
    state_.waiting.erase(id);
    spdlog::info("created {}", ToString(id));
    return;
  }
  const std::string reason(handle.status().message());
  if (std::exchange(state_.waiting.at(id), reason) != reason) {
    spdlog::warn("{}", WaitingLine(id, reason));
  }
}

}  // namespace rdmad::declared
