#include "server/declared/transition.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "server/declared/entry_change.h"
#include "server/declared/live_objects.h"

namespace rdmad::declared {
namespace {

using config::Declaration;
using config::ObjectId;

// Each silent neighbour takes a second. After this long, further address handles are left for
// later.
constexpr std::chrono::seconds kPatience{2};

absl::Status Blame(const ObjectId& id, const Declaration& object, const absl::Status& status,
                   const char* remark = "") {
  return {status.code(),
          absl::StrCat(object.origin, ", ", ToString(id), ": ", status.message(), remark)};
}

class Transition {
 public:
  Transition(resources::Resources& resources, const Maker& maker, const State& previous,
             config::Declarations next)
      : resources_(resources),
        maker_(maker),
        live_(resources),
        previous_(previous),
        next_{std::move(next)} {}

  absl::StatusOr<std::vector<std::string>> Run(State& result) {
    RDMAD_RETURN_IF_ERROR(Plan());
    absl::Status status = MakeAll();
    if (status.ok()) status = resources_.objects().Retire(Retirements());
    if (!status.ok()) {
      for (auto made = made_.rbegin(); made != made_.rend(); ++made) {
        resources_.objects().Destroy(ManagerKind(made->kind), next_.handles.at(*made));
      }
      return status;
    }
    ChangeEntries();
    result = std::move(next_);
    return std::move(changes_);
  }

 private:
  // Rather than one that was made by hand, perhaps after the declared one was deleted.
  bool IsDeclared(const ObjectId& id) const {
    const auto held = previous_.handles.find(id);
    const LiveObject* object = live_.Find(id);
    return held != previous_.handles.end() && object != nullptr && object->handle == held->second;
  }

  // Changes nothing.
  absl::Status Plan() {
    for (const auto& [id, object] : next_.declared) {
      if (live_.Find(id) == nullptr) continue;
      if (const absl::Status status = PlanExisting(id, object); !status.ok()) {
        return Blame(id, object, status);
      }
    }
    for (const auto& [id, object] : previous_.declared) {
      if (next_.declared.contains(id)) continue;
      if (IsDeclared(id)) retiring_.insert(id);
      if (IsDeclared(id) || previous_.waiting.contains(id)) {
        changes_.push_back("removed " + ToString(id));
      }
    }
    absl::Status free = resources_.objects().CanRetire(Retirements());
    if (free.ok()) return free;
    return {free.code(),
            absl::StrCat("the file removes or changes an object that must stay: ", free.message())};
  }

  absl::Status PlanExisting(const ObjectId& id, const Declaration& object) {
    const uint64_t handle = live_.Find(id)->handle;
    std::string cause = live_.Difference(id, object);
    if (!cause.empty() && !IsDeclared(id)) {
      return absl::AlreadyExistsError(
          absl::StrCat("one of that name was made by hand, with another `", cause,
                       "`; delete it, or declare it as `rdmactl export` prints it"));
    }
    for (const ObjectId& part : object.parts()) {
      if (cause.empty() && retiring_.contains(part)) cause = TableName(part.kind);
    }
    if (cause.empty()) {
      next_.handles[id] = handle;
      if (!IsDeclared(id)) changes_.push_back("adopted " + ToString(id));
    } else {
      retiring_.insert(id);
      changes_.push_back(absl::StrCat("replaced ", ToString(id), ": its `", cause, "` changed"));
    }
    if (id.kind != config::ObjectKind::kAv) return absl::OkStatus();
    RDMAD_ASSIGN_OR_RETURN(const auto entries, InsertedEntries(resources_, handle));
    std::span<const NamedAddress> declared_before;
    if (IsDeclared(id)) declared_before = previous_.declared.at(id).entries;
    RDMAD_ASSIGN_OR_RETURN(entries_[id], PlanEntries(entries, declared_before, object.entries));
    return absl::OkStatus();
  }

  std::vector<resources::Retirement> Retirements() const {
    std::vector<resources::Retirement> retirements;
    for (const ObjectId& id : retiring_) {
      const auto successor = next_.handles.find(id);
      retirements.push_back({ManagerKind(id.kind), live_.Find(id)->handle,
                             successor == next_.handles.end() ? 0 : successor->second});
    }
    return retirements;
  }

  absl::Status MakeAll() {
    for (const auto& [id, object] : next_.declared) {
      if (next_.handles.contains(id)) continue;
      RDMAD_RETURN_IF_ERROR(retiring_.contains(id) ? MakeSuccessor(id, object)
                                                   : MakeNew(id, object));
    }
    return absl::OkStatus();
  }

  absl::Status MakeNew(const ObjectId& id, const Declaration& object) {
    if (id.kind == config::ObjectKind::kAh && time_lost_ >= kPatience) {
      next_.waiting[id] = "it has not been tried yet";
      return absl::OkStatus();
    }
    const os::Clock::time_point start = os::Clock::now();
    const absl::StatusOr<uint64_t> handle = maker_.Make(id.kind, id.name, object, next_.handles);
    if (handle.ok()) {
      Keep(id, *handle);
      changes_.push_back("created " + ToString(id));
    } else if (MayPass(handle.status())) {
      next_.waiting[id] = std::string(handle.status().message());
      time_lost_ += os::Clock::now() - start;
    } else {
      return Blame(id, object, handle.status());
    }
    return absl::OkStatus();
  }

  // It cannot wait, since the object that works would be lost meanwhile.
  absl::Status MakeSuccessor(const ObjectId& id, const Declaration& object) {
    Declaration successor{object.values};
    if (auto planned = entries_.extract(id)) {
      const EntryChange& change = planned.mapped();
      successor.entries = change.kept;
      successor.entries.insert(successor.entries.end(), change.added.begin(), change.added.end());
    }
    const absl::StatusOr<uint64_t> handle = maker_.Make(id.kind, "", successor, next_.handles);
    if (handle.ok()) {
      Keep(id, *handle);
      return absl::OkStatus();
    }
    return Blame(id, object, handle.status(),
                 absl::IsResourceExhausted(handle.status())
                     ? ", or remove it in one reload and add it in the next, since the old one "
                       "stays until the new one exists"
                     : "");
  }

  void Keep(const ObjectId& id, uint64_t handle) {
    next_.handles[id] = handle;
    made_.push_back(id);
  }

  // This has been checked, so it fails only if the vector has just been deleted or filled.
  void ChangeEntries() {
    for (const auto& [id, change] : entries_) {
      if (change.added.empty() && change.removed.empty()) continue;
      const uint64_t vector = next_.handles.at(id);
      absl::Status status = RemoveEntries(resources_, vector, change.removed);
      status.Update(InsertEntries(resources_, vector, change.added));
      changes_.push_back(status.ok()
                             ? absl::StrCat("changed the entries of ", ToString(id), ": ",
                                            change.added.size(), " added, ", change.removed.size(),
                                            " removed")
                             : absl::StrCat(ToString(id), " lacks entries: ", status.message()));
    }
  }

  resources::Resources& resources_;
  const Maker& maker_;
  const LiveObjects live_;
  const State& previous_;
  State next_;
  std::set<ObjectId> retiring_;  // Those that go, and those that get a successor.
  std::map<ObjectId, EntryChange> entries_;
  std::vector<ObjectId> made_;
  os::Clock::duration time_lost_{};
  std::vector<std::string> changes_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> Transit(resources::Resources& resources,
                                                 const Maker& maker, config::Declarations next,
                                                 State& state) {
  return Transition(resources, maker, state, std::move(next)).Run(state);
}

}  // namespace rdmad::declared
