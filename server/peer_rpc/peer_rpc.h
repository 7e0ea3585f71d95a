#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <stop_token>

#include "rdmad/v1/registry.pb.h"
#include "server/directory/directory.h"
#include "server/runtime/executor.h"

namespace rdmad::peer_rpc {

// Requests from one daemon to others, and their answers, over the directory's relay. A request is
// repeated until it is answered, and runs once. Bodies are untrusted. Safe from any thread.
class PeerRpc {
 public:
  static constexpr size_t kMaxBytes = 64 << 10;  // Of a request, and of an answer.

  using Answer = absl::StatusOr<std::string>;
  using Answers = std::map<std::string, Answer>;  // By node.
  using Handler = std::function<Answer(const std::string& request, const std::stop_token& stop)>;

  explicit PeerRpc(directory::Directory& directory);

  // `handler` runs on a worker for each request of that method, a few at a time. Ending the
  // subscription stops them and waits.
  std::unique_ptr<directory::Subscription> Serve(const std::string& method, Handler handler);

  // Sends each node its request, this one too if it is among them. It returns once all have
  // answered; one that has not within `timeout` gets DEADLINE_EXCEEDED.
  absl::StatusOr<Answers> Ask(const std::string& method,
                              const std::map<std::string, std::string>& requests,
                              std::chrono::milliseconds timeout,
                              const std::function<bool()>& cancelled);

 private:
  // One of our own.
  struct Call {
    const std::string& method;
    const std::map<std::string, std::string>& requests;
    Answers answers;
  };
  struct Service {
    Handler handler;
    size_t running = 0;
  };
  // Another daemon's request.
  struct Job {
    std::string method;
    std::stop_source stop;
    std::optional<directory::RelayMessage> answer;
  };
  using JobKey = std::pair<std::string, uint64_t>;  // The asking node, and its id.

  // All of these need the lock. The first two release it while they wait.
  absl::Status AwaitAnswers(std::unique_lock<std::mutex>& lock, uint64_t id,
                            std::chrono::milliseconds timeout,
                            const std::function<bool()>& cancelled);
  absl::Status SendToSilent(std::unique_lock<std::mutex>& lock, uint64_t id, const char* kind);
  void OnRequest(const JobKey& key, const v1::PeerCall& request);
  void OnAnswer(const JobKey& key, const v1::PeerCall& answer);
  void Finish(const JobKey& key, Answer answer);
  void SendLater(directory::RelayMessage message);

  void OnMessage(const directory::RelayMessage& message);

  directory::Relay& relay_;
  const std::string node_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Call> calls_;
  std::map<std::string, Service> services_;
  std::map<JobKey, Job> jobs_;
  std::deque<JobKey> finished_;  // The oldest first.
  size_t unsent_ = 0;
  runtime::Executor workers_{"rdmad-peer-rpc", 32};
  std::unique_ptr<directory::Subscription> subscription_;
};

}  // namespace rdmad::peer_rpc
