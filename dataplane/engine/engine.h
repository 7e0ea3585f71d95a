#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/engine/loop.h"

namespace rdmad::engine {

// A pinned thread that runs a Loop, and the command queue through which others reach it.
class Engine {
 public:
  Engine(std::unique_ptr<Loop> loop, Alarm& alarm, os::Clock::duration spin);
  ~Engine();

  absl::Status Pin(int cpu);
  int cpu() const { return cpu_; }

  // Any thread may read them.
  Counters& counters() { return loop_->counters(); }

  // Runs `command(Loop&)` on the engine's thread between two turns, and returns its result. Any
  // other thread may call it. Keep the command short: nothing moves meanwhile.
  template <typename Command>
  auto Run(Command&& command) {
    auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Command, Loop&>(Loop&)>>(
        std::forward<Command>(command));
    auto result = task->get_future();
    Post([task = std::move(task)](Loop& loop) { (*task)(loop); });
    return result.get();
  }

 private:
  void Post(std::function<void(Loop&)> command);
  void RunCommands();
  void Main(os::Clock::duration spin);

  std::unique_ptr<Loop> loop_;
  Alarm& alarm_;
  int cpu_ = -1;
  bool stopping_ = false;  // Engine thread only.
  std::mutex mutex_;
  std::vector<std::function<void(Loop&)>> commands_;
  std::atomic<bool> has_commands_ = false;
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

 private:
  std::deque<Alarm> alarms_;
  std::vector<std::unique_ptr<HandoffLink>> links_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

}  // namespace rdmad::engine
