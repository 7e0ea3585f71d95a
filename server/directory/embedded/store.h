#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "server/directory/backend.h"
#include "server/directory/embedded/vanished_nodes.h"
#include "server/directory/fanout.h"
#include "server/runtime/event.h"

namespace rdmad::directory {

struct StoreLimits {
  size_t leases = 100'000;
  size_t groups = 100'000;
  size_t members = 4'000'000;
};

// The embedded directory, in memory. Each one has an epoch of its own.
class Store final : public Backend {
 public:
  using Clock = std::function<TimePoint()>;

  explicit Store(Clock clock = std::chrono::steady_clock::now, StoreLimits limits = {});

  absl::StatusOr<Lease> Grant(std::chrono::milliseconds period) override;
  absl::StatusOr<Lease> Renew(uint64_t lease) override;
  absl::Status Revoke(uint64_t lease) override;
  absl::StatusOr<std::vector<absl::Status>> Join(uint64_t lease, const std::string& group,
                                                 std::span<const Member> members,
                                                 Takeover takeover) override;
  absl::Status Leave(uint64_t lease, const std::string& group,
                     std::span<const Member> members) override;
  absl::Status Evict(const std::string& node, uint64_t incarnation) override;
  absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) override;
  absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string& after,
                                                       size_t limit) override;
  absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                  const std::string& after, size_t limit) override;
  absl::StatusOr<std::vector<std::string>> ListVanished() override;
  absl::Status ForgetVanished(std::span<const std::string> nodes) override;
  absl::Status Relay(std::span<const RelayMessage> messages) override;
  std::unique_ptr<Feed> OpenFeed() override;

  // As in Directory.
  std::unique_ptr<Subscription> Subscribe(const std::string& group, Watcher watcher);

  // Ends the leases that are due by the clock. A timer does this on time.
  void ExpireLeases();

  // During a hand-over nobody can renew, so no lease ends. Each then gets a whole period.
  void HoldLeases(bool held);
  // Loading needs a store with no member, and holds the leases.
  void Carry(Archive& archive);

 private:
  struct Record {
    void Carry(Archive& archive) { archive(member, lease); }

    Member member;
    uint64_t lease = 0;
  };
  using Group = std::map<std::string, Record>;
  struct LeaseState {
    void Carry(Archive& archive) { archive(period); }

    std::chrono::milliseconds period{};
    TimePoint deadline;
    std::map<std::string, std::set<std::string>> names;  // By group.
  };

  void OnTimer();

  // These need mutex_.
  void Extend(uint64_t id, LeaseState& lease);
  absl::Status CheckRoom(const std::string& group) const;
  void EndLease(uint64_t id);
  void EndDueLeases();
  void Detach(const std::string& group, const Record& record);
  void Commit(const std::string& group, std::vector<Change> changes);
  const Group& GroupOrEmpty(const std::string& group) const;

  const Clock clock_;
  const StoreLimits limits_;
  std::mutex mutex_;
  Cursor cursor_;
  std::map<std::string, Group> groups_;
  size_t members_ = 0;
  bool leases_held_ = false;
  VanishedNodes vanished_;
  std::map<std::string, Fanout> watchers_;
  std::map<uint64_t, LeaseState> leases_;
  std::set<std::pair<TimePoint, uint64_t>> deadlines_;
  std::chrono::milliseconds shortest_period_ = std::chrono::hours(1);
  std::optional<TimePoint> timer_due_;
  runtime::Event timer_{runtime::SharedLoop(), [this] { OnTimer(); }};
};

}  // namespace rdmad::directory
