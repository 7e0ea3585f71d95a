#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "server/directory/registration.h"
#include "server/directory/watches.h"

namespace rdmad::directory {

// Takes a daemon's name in kNodesGroup, and keeps it.
//
// A lease cannot tell a dead holder from a live one until it ends. So a daemon that finds its name
// taken asks, by joining the name's contest group, and evicts a holder that does not answer there.
// Questions and answers have short leases of their own, so that no other write can delay them.
class NodeClaim {
 public:
  static constexpr std::chrono::milliseconds kAnswerTime{1500};

  NodeClaim(Backend& backend, Registration& registration, Watches& watches,
            const std::string& node);

  // As Directory::ClaimNode. One thread at a time.
  absl::Status Claim(const Member& member);

 private:
  absl::Status Contest(const Member& member, uint64_t holder);
  absl::StatusOr<Lease> Say(const std::string& words, Member member);
  void Hear(const Update& update);
  void RunAnswers(const std::stop_token& stop);

  Backend& backend_;
  Registration& registration_;
  const std::string group_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Member self_;
  std::set<std::string> said_;       // The names in the contest group.
  std::set<std::string> questions_;  // Those of them that we have yet to answer.

  std::unique_ptr<Subscription> subscription_;
  std::jthread answerer_;
};

}  // namespace rdmad::directory
