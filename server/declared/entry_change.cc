#include "server/declared/entry_change.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/config/entry_index.h"
#include "server/declared/live_objects.h"

namespace rdmad::declared {
namespace {

static_assert(config::kMaxVectorEntries == resources::Entries::kMaxEntries);

constexpr size_t kEntriesPerCall = 4096;  // The control thread serves others in between.

config::EntryIndex IndexOf(std::span<const NamedAddress> entries) {
  config::EntryIndex index;
  for (const NamedAddress& entry : entries) index.Add(entry);
  return index;
}

std::span<const NamedAddress> TakeBatch(std::span<const NamedAddress>& entries) {
  const auto batch = entries.first(std::min(entries.size(), kEntriesPerCall));
  entries = entries.subspan(batch.size());
  return batch;
}

}  // namespace

absl::StatusOr<EntryChange> PlanEntries(std::span<const NamedAddress> live,
                                        std::span<const NamedAddress> previous,
                                        std::span<const NamedAddress> next) {
  const config::EntryIndex was_declared = IndexOf(previous);
  const config::EntryIndex is_declared = IndexOf(next);
  EntryChange change;
  for (const NamedAddress& entry : live) {
    const bool goes = was_declared.Holds(entry) && !is_declared.Holds(entry);
    (goes ? change.removed : change.kept).push_back(entry);
  }
  const config::EntryIndex kept = IndexOf(change.kept);
  for (const NamedAddress& entry : next) {
    const NamedAddress* rival = kept.Rival(entry);
    if (rival == nullptr) {
      change.added.push_back(entry);
    } else if (!config::SameEntry(*rival, entry)) {
      return absl::AlreadyExistsError(absl::StrCat(
          "the entry on line ", entry.line, " has the name or queue pair of ",
          config::ToString(*rival),
          ", which was inserted by hand; remove that with `rdmactl av remove`, or declare it"));
    }
  }
  if (change.kept.size() + change.added.size() <= config::kMaxVectorEntries) return change;
  return absl::ResourceExhaustedError(
      absl::StrCat("with those that were inserted by hand it would have more than ",
                   config::kMaxVectorEntries, " entries; remove some, or use a second vector"));
}

absl::Status InsertEntries(resources::Resources& resources, uint64_t vector,
                           std::span<const NamedAddress> entries) {
  while (!entries.empty()) {
    std::vector<resources::NewEntry> batch;
    for (const NamedAddress& entry : TakeBatch(entries)) {
      batch.push_back({entry.name, entry.address});
    }
    RDMAD_ASSIGN_OR_RETURN(const auto results,
                           resources.addresses().Insert(kAsOperator, {vector}, batch));
    for (const auto& result : results) {
      if (!absl::IsAlreadyExists(result.status())) RDMAD_RETURN_IF_ERROR(result.status());
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveEntries(resources::Resources& resources, uint64_t vector,
                           std::span<const NamedAddress> entries) {
  while (!entries.empty()) {
    std::vector<resources::EntryKey> keys;
    for (const NamedAddress& entry : TakeBatch(entries)) {
      keys.push_back(entry.name.empty() ? resources::EntryKey(entry.address) : entry.name);
    }
    // One that fails alone has just gone, or become a member's.
    RDMAD_RETURN_IF_ERROR(resources.addresses().Remove(kAsOperator, {vector}, keys).status());
  }
  return absl::OkStatus();
}

}  // namespace rdmad::declared
