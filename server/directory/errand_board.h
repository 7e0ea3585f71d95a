#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <semaphore>
#include <thread>

#include "server/directory/errands.h"
#include "server/directory/watches.h"

namespace rdmad::directory {

// Errands as members of hidden groups; docs/directory.md describes them. All are under short leases
// of their own, so that nothing stays, and nothing is registered again after an outage.
class ErrandBoard final : public Errands {
 public:
  ErrandBoard(Backend& backend, Watches& watches, std::string node)
      : backend_(backend), watches_(watches), node_(std::move(node)) {}

  std::unique_ptr<Subscription> Serve(const std::string& kind, Handler handler) override;
  absl::StatusOr<Answers> Ask(const std::string& kind,
                              const std::map<std::string, std::string>& tasks,
                              std::chrono::milliseconds timeout,
                              const std::function<bool()>& cancelled) override;
  absl::Status SendLetter(const std::string& box, const std::string& letter) override;
  std::unique_ptr<Subscription> ReadLetters(
      const std::string& box, std::function<void(const std::string&)> reader) override;

 private:
  static constexpr ptrdiff_t kMaxAsking = 16;

  struct Notice {
    std::string id;
    std::string kind;
    std::string asker;
  };
  struct Job {
    Notice notice;
    bool done = false;
    std::jthread thread;
  };

  absl::Status Post(uint64_t lease, const Notice& notice,
                    const std::map<std::string, std::string>& tasks);
  absl::Status Write(uint64_t lease, const std::string& group, std::span<const Member> members);
  void Hear(const Update& update);
  void Dispatch(const std::stop_token& stop);
  absl::Status Start(const Notice& notice, std::string task);
  std::optional<std::string> ReadTask(const Notice& notice);
  void Answer(const Notice& notice, const absl::StatusOr<std::string>& answer);
  // Under a short lease that the writes of a few seconds share.
  absl::Status WriteBriefly(const std::string& group, const std::vector<std::string>& parts);
  absl::StatusOr<uint64_t> AnswerLease(bool fresh);
  void EndService(const std::string& kind);

  Backend& backend_;
  Watches& watches_;
  const std::string node_;
  std::counting_semaphore<kMaxAsking> asking_{kMaxAsking};

  std::mutex lease_mutex_;
  uint64_t answer_lease_ = 0;
  TimePoint answer_lease_stale_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, Handler> handlers_;
  std::deque<Notice> notices_;
  std::list<Job> jobs_;

  std::once_flag listening_;
  std::unique_ptr<Subscription> subscription_;
  std::jthread dispatcher_;
};

}  // namespace rdmad::directory
