#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "server/objects/records.h"
#include "server/runtime/slots.h"
#include "server/runtime/threads.h"

namespace rdmad::resources {

// Every object, with its owner, its name and what it is built on. Control thread only.
class ObjectTable {
 public:
  explicit ObjectTable(const runtime::Threads& threads) : threads_(threads) {}

  absl::Status AddOwner(OwnerId owner, const std::string& name,
                        std::shared_ptr<access::Account> account, Program program);
  void RemoveOwner(OwnerId owner) { owners_.erase(owner); }
  // These two are empty if it has gone.
  std::string NameOf(OwnerId owner) const;
  Program ProgramOf(OwnerId owner) const;
  // An empty one, on the owner's account.
  access::Charge NewCharge(OwnerId owner) const;

  // Whether `owner` could add an object of this name now. An empty name is always free.
  absl::Status CheckNew(OwnerId owner, Kind kind, const std::string& name) const;

  // Gives the object its identity, and makes it a user of each of its parts. A predecessor's has
  // its handle already, and EndInheriting follows the last of those.
  template <typename T>
  absl::StatusOr<T*> Add(OwnerId owner, const std::string& name, std::unique_ptr<T> object) {
    T* const added = object.get();
    RDMAD_RETURN_IF_ERROR(AddObject(owner, name, std::move(object)));
    return added;
  }
  void EndInheriting() { slots_.Inherit(objects_); }
  // With all that is built on it.
  void Remove(Object& object);
  // The name must be free.
  void Rename(Object& object, const std::string& name);

  // To the caller, another's object does not exist unless it is an admin.
  absl::StatusOr<Object*> Find(const Caller& caller, Kind kind, const Ref& ref) const;

  template <typename T>
  absl::StatusOr<T*> Find(const Caller& caller, const Ref& ref) const {
    RDMAD_ASSIGN_OR_RETURN(Object * object, Find(caller, T::kKind, ref));
    return static_cast<T*>(object);
  }

  // For building on an object, or changing it, which only its owner may.
  template <typename T>
  absl::StatusOr<T*> FindOwn(const Caller& caller, const Ref& ref) const {
    RDMAD_ASSIGN_OR_RETURN(T * object, Find<T>(caller, ref));
    RDMAD_RETURN_IF_ERROR(CheckOwner(caller, *object));
    return object;
  }

  // For the daemon's own use. Null if the handle is stale.
  template <typename T>
  T* At(uint64_t handle) const {
    threads_.AssertOnControl();
    const auto found = objects_.find(handle);
    if (found == objects_.end() || found->second->kind() != T::kKind) return nullptr;
    return static_cast<T*>(found->second.get());
  }

  // Oldest first, starting after the handle `after`.
  std::vector<Object*> List(const Caller& caller, Kind kind, uint64_t after, size_t limit) const;

  // Newest first, so that each comes before its parts.
  std::vector<Object*> OwnedBy(OwnerId owner) const;
  std::vector<OwnerId> owners() const;

  size_t count(Kind kind) const { return counts_[static_cast<size_t>(kind)]; }

 private:
  struct Owner {
    std::string name;
    access::Charge charge;
    Program program;
  };

  static constexpr OwnerId kAnyOwner = 0;

  absl::Status AddObject(OwnerId owner, const std::string& name, std::unique_ptr<Object> object);
  static absl::Status CheckOwner(const Caller& caller, Object& object);
  absl::StatusOr<Object*> FindByName(const Caller& caller, Kind kind,
                                     const std::string& name) const;

  const runtime::Threads& threads_;
  runtime::Slots slots_;
  absl::flat_hash_map<OwnerId, Owner> owners_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Object>> objects_;
  std::map<std::tuple<Kind, std::string, OwnerId>, Object*> by_name_;
  // Each object is here under its owner and under kAnyOwner.
  std::map<std::tuple<OwnerId, Kind, uint64_t>, Object*> by_owner_;
  std::array<size_t, static_cast<size_t>(Kind::kEndpoint) + 1> counts_{};
};

// The kind and the quoted name, for messages.
std::string Describe(Object& object);

}  // namespace rdmad::resources
