#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/rings/entries.h"
#include "server/access/group_rules.h"
#include "server/access/quotas.h"

namespace rdmad::endpoints {

inline const access::Principal kAnAdmin{.role = tls::Role::kAdmin};

// Records which session, or the operator, joined what. Only it can remove those members, and they
// leave when it goes or when the rules no longer allow them. Members have their names here, and not
// their keys. Safe from any thread; no lock is held over the network.
class Memberships {
 public:
  using Member = directory::Member;
  // Stops the endpoint that a member stands for. It must not wait.
  using Stop = std::function<void(rings::Failure)>;

  Memberships(directory::Directory& directory, const access::GroupRules& rules,
              access::Accounts& accounts);
  ~Memberships() { directory_.OnDisplaced(nullptr); }

  // Owner ids are never reused.
  void AddOwner(uint64_t owner);
  // All its members leave, also those of a Join that is still in progress.
  void RemoveOwner(uint64_t owner);

  // One result for each member, all of which are untrusted. Incarnations must not be zero. Only an
  // endpoint, which has a `stop`, may have the transport's Q_Key.
  std::vector<absl::Status> Join(uint64_t owner, const access::Principal& who,
                                 const std::string& group, std::span<const Member> members,
                                 Stop stop = nullptr);
  // As in Directory.
  void Replace(uint64_t owner, const std::string& group, const Member& member);

  // One result for each member. Only names and incarnations are read, and zero matches any.
  std::vector<absl::Status> Leave(uint64_t owner, const std::string& group,
                                  std::span<const Member> members);
  absl::Status Leave(uint64_t owner, const std::string& group, const std::string& name,
                     uint64_t incarnation);

  // Ends the members that the rules no longer allow.
  void ApplyRules();

  // `stop_of` is for the successor, and gives the Stop of the endpoint with that incarnation.
  void Carry(Archive& archive, const std::function<Stop(uint64_t)>& stop_of);

 private:
  // What the members of one Join share.
  struct Batch {
    Member Stored(Member member) const;

    access::Principal who;
    directory::Viewer viewer;
    Stop stop;
    access::Charge charge;
    std::shared_ptr<void> group_hold;
  };
  struct Joined {
    // Gives what Directory::Leave needs, and returns its place in the quota.
    Member Release(const std::string& name) const;

    uint64_t incarnation = 0;
    std::shared_ptr<Batch> batch;
  };
  using Names = absl::flat_hash_map<std::string, Joined>;
  using Groups = absl::flat_hash_map<std::string, Names>;

  absl::StatusOr<std::shared_ptr<Batch>> Admit(uint64_t owner, const access::Principal& who,
                                               const std::string& group, size_t members);
  // False if the owner has gone.
  bool Record(uint64_t owner, const std::string& group, const std::shared_ptr<Batch>& batch,
              std::span<const Member> stored);
  // Needs the lock. Null if there is none.
  static const Joined* Find(const Groups& groups, const std::string& group, const Member& member);
  void CarryNames(Archive& archive, const std::string& group, Names& names,
                  const std::function<Stop(uint64_t)>& stop_of);
  void OnDisplaced(const std::string& group, const Member& stored);

  directory::Directory& directory_;
  const access::GroupRules& rules_;
  access::Accounts& accounts_;
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Groups> owners_;
};

// Checks the name of a group that a client wants to join, and refuses kNodesGroup.
absl::Status ValidateClientGroup(const std::string& group);

}  // namespace rdmad::endpoints
