#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "server/directory/registration.h"
#include "server/runtime/executor.h"

namespace rdmad::directory {

// Takes a daemon's name in kNodesGroup, and keeps it.
//
// A lease cannot tell a dead holder from a live one until it ends. So a daemon that finds its name
// taken asks on that node's channel, and evicts a holder that does not answer there.
class NodeClaim {
 public:
  static constexpr std::chrono::milliseconds kAnswerTime{1500};

  NodeClaim(Backend& backend, Registration& registration, Relay& relay, const std::string& node);

  // As Directory::ClaimNode. One thread at a time.
  absl::Status Claim(const Member& member);
  // Answers for that holder of the name from now on.
  void Defend(uint64_t incarnation);

 private:
  absl::Status Contest(const Member& member, uint64_t holder);
  void OnMessage(const RelayMessage& message);

  Backend& backend_;
  Registration& registration_;
  Relay& relay_;
  const std::string node_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t incarnation_ = 0;
  // Of our own contest.
  std::string question_;
  uint64_t echoes_ = 0;  // How often the relay has brought the question back.
  bool answered_ = false;
  std::string logged_question_;

  runtime::Executor answerers_{"rdmad-claim", 2};
  std::unique_ptr<Subscription> subscription_;
};

}  // namespace rdmad::directory
