#include "server/fabric/agent.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "server/fabric/participant.h"
#include "server/peer_rpc/peer_rpc.h"

namespace rdmad::fabric {
namespace {

// Keeps each run's participant between its steps.
class Agent final : public directory::Subscription {
 public:
  Agent(Host host, peer_rpc::PeerRpc& peers)
      : host_(host),
        expiry_([this](const std::stop_token& stop) { RunExpiry(stop); }),
        service_(peers.Serve(
            kProbeMethod, [this](const auto& task, const auto& stop) { return Do(task, stop); })) {}

 private:
  // Runs whose asker has gone are dropped by number and by age.
  static constexpr size_t kMaxWaiting = 8;
  static constexpr std::chrono::minutes kPatience{3};

  struct Run {
    uint64_t id = 0;
    std::unique_ptr<Participant> participant;
    std::chrono::steady_clock::time_point deadline;
  };

  absl::StatusOr<std::string> Do(const std::string& bytes, const std::stop_token& stop) {
    v1::ProbeTask task;
    if (!task.ParseFromString(bytes)) {
      return absl::InvalidArgumentError("the task cannot be read; upgrade this node's daemon");
    }
    std::unique_ptr<Participant> participant = Take(task.run());
    RDMAD_ASSIGN_OR_RETURN(const v1::ProbeAnswer answer, participant->Do(task, stop));
    if (task.step() != v1::ProbeTask::STEP_COLLECT && !stop.stop_requested()) {
      const std::lock_guard lock(mutex_);
      if (waiting_.size() == kMaxWaiting) waiting_.pop_front();
      waiting_.push_back(
          {task.run(), std::move(participant), std::chrono::steady_clock::now() + kPatience});
      changed_.notify_all();
    }
    return answer.SerializeAsString();
  }

  std::unique_ptr<Participant> Take(uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto run = std::find_if(waiting_.begin(), waiting_.end(),
                                  [&](const Run& each) { return each.id == id; });
    if (run == waiting_.end()) return std::make_unique<Participant>(host_);
    std::unique_ptr<Participant> participant = std::move(run->participant);
    waiting_.erase(run);
    return participant;
  }

  void RunExpiry(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !waiting_.empty(); }) &&
           !stop.stop_requested()) {
      const auto deadline = waiting_.front().deadline;
      changed_.wait_until(lock, stop, deadline, [] { return false; });
      waiting_.remove_if(
          [](const Run& run) { return run.deadline <= std::chrono::steady_clock::now(); });
    }
  }

  const Host host_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Run> waiting_;  // The oldest first.
  std::jthread expiry_;
  std::unique_ptr<directory::Subscription> service_;
};

}  // namespace

std::unique_ptr<directory::Subscription> ServeProbes(resources::Resources& resources,
                                                     endpoints::Endpoints& endpoints,
                                                     directory::Directory& directory,
                                                     peer_rpc::PeerRpc& peers) {
  return std::make_unique<Agent>(Host{resources, endpoints, directory}, peers);
}

}  // namespace rdmad::fabric
