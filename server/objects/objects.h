#pragma once

#include <set>
#include <span>

#include "server/objects/attachments.h"

namespace rdmad::resources {

// What is the same for every kind of object: its owner, looking at it, handing it to a client, and
// deleting it. Safe from any thread that may block.
class Objects {
 public:
  Objects(runtime::Threads& threads, ObjectTable& table, Attachments& attachments)
      : threads_(threads), table_(table), attachments_(attachments) {}

  // Owners with one `account` share its quotas; with none, there are none. Removing one deletes its
  // objects.
  absl::Status AddOwner(OwnerId owner, const std::string& description,
                        std::shared_ptr<access::Account> account = nullptr, Program program = {});
  void RemoveOwner(OwnerId owner);

  template <typename T>
  absl::StatusOr<typename T::Info> Get(const Caller& caller, const Ref& ref) {
    return threads_.Call([&]() -> absl::StatusOr<typename T::Info> {
      RDMAD_ASSIGN_OR_RETURN(const T* object, table_.Find<T>(caller, ref));
      return object->Report();
    });
  }

  template <typename T>
  std::vector<typename T::Info> List(const Caller& caller, uint64_t after, size_t limit) {
    return threads_.Call([&] {
      std::vector<typename T::Info> page;
      for (Object* object : table_.List(caller, T::kKind, after, limit)) {
        page.push_back(static_cast<T*>(object)->Report());
      }
      return page;
    });
  }

  // Fails, naming the users, if it has any.
  absl::Status Delete(const Caller& caller, Kind kind, const Ref& ref);
  // Deletes it with all that is built on it.
  void Destroy(Kind kind, uint64_t handle);
  // Deletes all of them, or none if one has a user that is not among them.
  absl::Status Retire(std::span<const Retirement> retirements);
  absl::Status CanRetire(std::span<const Retirement> retirements);

  // A queue's rings have one client at a time. An admin may also take the operator's objects.
  absl::StatusOr<Attachment> Attach(const Caller& caller, Kind kind, uint64_t handle);

 private:
  // The queue pairs that have a request outstanding in a region, by region.
  using BusyRegions = std::map<uint64_t, std::vector<uint64_t>>;

  void FindUsers(uint64_t region, BusyRegions& busy);
  BusyRegions FindUsers(std::span<const Retirement> retirements);
  // These two are for the control thread.
  absl::Status CheckUnused(Object& object, const BusyRegions& busy,
                           const std::set<uint64_t>& ignored = {}) const;
  absl::Status CheckRetirements(std::span<const Retirement> retirements,
                                const BusyRegions& busy) const;

  runtime::Threads& threads_;
  ObjectTable& table_;
  Attachments& attachments_;
};

}  // namespace rdmad::resources
