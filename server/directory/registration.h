#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "server/directory/backend.h"

namespace rdmad::directory {

// Keeps one daemon's members in the directory, under one lease. Safe from any thread.
//
// One repair serves every fault: take a new lease, move or add the members that we should have, and
// revoke the old lease. That refills a directory that restarted, and removes what a lost Join or
// Leave left behind. A request that is still on its way names the old lease, and so does nothing.
class Registration {
 public:
  using DisplacedCallback = std::function<void(const std::string& group, const Member&)>;

  // Returns after the first try to reach the back end.
  Registration(Backend& backend, std::chrono::milliseconds period);
  ~Registration();

  std::vector<absl::Status> Join(const std::string& group, std::span<const Member> members);
  void Replace(const std::string& group, const Member& member);
  void Leave(const std::string& group, std::span<const Member> members);

  void OnDisplaced(DisplacedCallback callback);

  absl::Status health() const;

  // Has the back end tried now, and waits until it has answered, however long that takes.
  void AwaitBackend(const std::stop_token& stop);

  // As in Directory.
  void Carry(Archive& archive);
  std::optional<Member> TakeOver();

 private:
  struct Entry {
    void Carry(Archive& archive) { archive(member, displaced, reported); }

    Member member;
    bool displaced = false;  // Another took the name while we were away.
    bool reported = false;   // That, to `on_displaced_`.
  };

  absl::StatusOr<std::vector<absl::Status>> TryJoin(const std::string& group,
                                                    std::span<const Member> members);
  absl::Status CheckRoom(const std::string& group, size_t members) const;
  absl::Status AwaitLease();
  uint64_t UsableLease() const;  // Zero if the back end is away or a repair is due.
  void RequestRepair();
  uint64_t RequestRound();  // Needs mutex_. Gives the number of the round that will answer.

  // The keeper thread.
  void Run(const std::stop_token& stop);
  absl::Status Maintain(const std::stop_token& stop);
  void AdoptInheritedLease();
  absl::Status RenewLeases();
  absl::Status Repair(const std::stop_token& stop);
  absl::Status Register(bool only_displaced, const std::stop_token& stop);
  absl::Status RegisterBatch(const std::string& group, std::span<Entry* const> entries);
  void ReportIfTaken(const std::string& group, Entry& entry);
  void Report(const absl::Status& status);

  Backend& backend_;
  const std::chrono::milliseconds period_;

  // Held over each write to the back end, so that joined_ and the directory change in one order.
  std::mutex write_mutex_;
  std::map<std::string, std::map<std::string, Entry>> joined_;  // By group, then name.
  size_t joined_count_ = 0;
  DisplacedCallback on_displaced_;
  decltype(joined_) inherited_;  // These two wait for TakeOver.
  uint64_t inherited_lease_ = 0;

  mutable std::mutex mutex_;  // Taken after write_mutex_, and never held over the network.
  std::condition_variable_any changed_;
  absl::Status health_;
  std::set<std::string> logged_causes_;  // Of the present outage.
  absl::Status name_lost_;               // Set while another daemon has our place in kNodesGroup.
  uint64_t usable_lease_ = 0;
  uint64_t lease_to_adopt_ = 0;  // For the keeper, in place of its own.
  bool round_requested_ = false;
  uint64_t rounds_started_ = 0;
  uint64_t rounds_finished_ = 0;

  // The keeper's own.
  std::vector<uint64_t> leases_;  // The newest last. More than one only until a repair succeeds.
  TimePoint renewal_due_;
  bool has_displaced_ = false;
  std::jthread keeper_;
};

}  // namespace rdmad::directory
