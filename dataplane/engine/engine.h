#pragma once

#include <atomic>
#include <cassert>
#include <deque>
#include <functional>
#include <future>
#include <latch>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/thread_role.h"
#include "dataplane/engine/loop.h"

namespace rdmad::engine {

// A pinned thread that runs a Loop, and the command queue through which others reach it.
class Engine {
 public:
  Engine(std::unique_ptr<Loop> loop, Alarm& alarm, os::Clock::duration spin);
  ~Engine();

  absl::Status Pin(int cpu);
  // Any thread. Has the engine wake for a completion queue that it is about to be given.
  absl::Status Watch(int wake_socket, uint64_t queue) {
    return alarm_.poller.Add(wake_socket, queue);
  }
  int cpu() const { return cpu_; }

  // Any thread may read them.
  Counters& counters() { return loop_->counters(); }

  // Any thread. Commands run in order on the engine's thread, between two turns. Keep them short:
  // nothing moves meanwhile.
  void Post(std::function<void(Loop&)> command);

  // The same, but it waits for the command and returns its result.
  template <typename Command>
  auto Run(Command&& command) {
    assert(!os::must_not_block);
    auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Command, Loop&>(Loop&)>>(
        std::forward<Command>(command));
    auto result = task->get_future();
    Post([task = std::move(task)](Loop& loop) { (*task)(loop); });
    return result.get();
  }

  // Waits for the commands that have been posted.
  void Flush() {
    if (unfinished_.load() != 0) Run([](Loop&) {});
  }

  // From a command: later ones wait until Resume, which any thread may call. Traffic goes on.
  void PauseCommands() { paused_ = true; }
  void ResumeCommands();

  // For a hand-over. While it is still, another thread may use its loop.
  enum class Pace : uint8_t { kRunning, kCommandsOnly, kStill };
  // From a command, or from any thread to leave kStill.
  void SetPace(Pace pace);
  Loop& still_loop() { return *loop_; }

 private:
  void RunCommands();
  void RunQueued();
  void Main(os::Clock::duration spin);

  std::unique_ptr<Loop> loop_;
  Alarm& alarm_;
  int cpu_ = -1;
  bool stopping_ = false;  // Engine thread only.
  std::mutex mutex_;
  std::vector<std::function<void(Loop&)>> commands_;
  std::deque<std::function<void(Loop&)>> taken_;  // Engine thread only.
  std::atomic<bool> has_commands_ = false;
  std::atomic<bool> paused_ = false;
  std::atomic<Pace> pace_ = Pace::kRunning;
  std::atomic<size_t> unfinished_ = 0;
  std::thread thread_;
};

// A daemon's engines, and the links between them.
class EngineGroup {
 public:
  // One engine for each CPU. An idle one sleeps after `spin`; see os::SpinWait.
  static absl::StatusOr<std::unique_ptr<EngineGroup>> Start(const std::vector<int>& cpus,
                                                            os::Clock::duration spin,
                                                            Events& events);

  size_t size() const { return engines_.size(); }
  Engine& operator[](size_t index) { return *engines_[index]; }
  void PostToAll(const std::function<void(Loop&)>& command) {
    for (const auto& engine : engines_) engine->Post(command);
  }
  // Runs the command on all at once, and waits for them.
  void RunOnAll(const std::function<void(size_t index, Loop&)>& command) {
    std::latch done(std::ssize(engines_));
    for (size_t index = 0; index < engines_.size(); ++index) {
      engines_[index]->Post([&, index](Loop& loop) {
        command(index, loop);
        done.count_down();
      });
    }
    done.wait();
  }
  void Flush() {
    for (const auto& engine : engines_) engine->Flush();
  }

 private:
  std::deque<Alarm> alarms_;
  std::vector<std::unique_ptr<HandoffLink>> links_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace rdmad::engine
