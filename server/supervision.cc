#include "server/supervision.h"

#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <future>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace rdmad::server {

Watchdog::Watchdog(resources::Resources& resources, std::chrono::microseconds timeout)
    : resources_(resources), timeout_(timeout), thread_(&Watchdog::Feed, this) {}

Watchdog::~Watchdog() {
  stop_.Notify();
  thread_.join();
}

void Watchdog::Feed() {
  engine::EngineGroup& engines = resources_.engines();
  do {
    for (size_t i = 0; i < engines.size(); ++i) {
      Await(absl::StrCat("engine ", i, " on CPU ", engines[i].cpu()),
            [&] { engines[i].Run([](engine::Loop&) {}); });
    }
    Await("the control thread", [this] { resources_.threads().control.Call([] {}); });
    sd_notify(0, "WATCHDOG=1");
  } while (!stop_.WaitForNotificationWithTimeout(absl::FromChrono(timeout_ / 4)));
}

void Watchdog::Await(const std::string& who, const std::function<void()>& round_trip) {
  const auto task = std::make_shared<std::packaged_task<void()>>(round_trip);
  const std::future<void> answer = task->get_future();
  asker_.Post([task] { (*task)(); });
  const std::chrono::duration<double> patience = timeout_ / 2;
  if (answer.wait_for(patience) == std::future_status::ready) return;
  spdlog::error("{} has not answered for {:g} s; unless it does, the watchdog ends this daemon",
                who, patience.count());
  answer.wait();
  spdlog::info("{} answers again", who);
}

Supervision::Supervision(std::string node, resources::Resources& resources,
                         const absl::Status& directory_health)
    : node_(std::move(node)) {
  ShowStatus(directory_health);
  sd_notify(0, "READY=1");
  if (uint64_t timeout = 0; sd_watchdog_enabled(0, &timeout) > 0) {
    watchdog_.emplace(resources, std::chrono::microseconds(timeout));
  }
}

Supervision::~Supervision() { sd_notify(0, "STOPPING=1\nSTATUS=stopping"); }

void Supervision::ShowStatus(const absl::Status& directory_health) {
  std::string status = absl::StrCat("STATUS=serving as node ", node_);
  if (!directory_health.ok()) {
    // A line end would start another assignment.
    absl::StrAppend(&status, ", without the directory: ",
                    absl::StrReplaceAll(directory_health.message(), {{"\n", " "}, {"\r", " "}}));
  }
  if (std::exchange(shown_, status) != status) sd_notify(0, status.c_str());
}

}  // namespace rdmad::server
