#include <poll.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <stop_token>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/full_screen.h"
#include "cli/streaming.h"
#include "cli/support/stop_watcher.h"
#include "cli/top_screen.h"
#include "common/os/errors.h"
#include "rdmad/v1/monitor.grpc.pb.h"

namespace rdmad::cli {
namespace {

template <typename Method, typename Request, typename Consume>
absl::Status ReadMonitor(const Context& context, const std::stop_token& stop, Method method,
                         const Request& request, Consume consume) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  return ReadStream(client, stop, method, request, consume);
}

struct TopOptions {
  double interval = 1;
  uint64_t count = std::numeric_limits<uint64_t>::max();
  uint32_t endpoints = 100;
};

template <typename Consume>
absl::Status ReadActivity(const Context& context, const std::stop_token& stop,
                          const TopOptions& options, Consume consume) {
  v1::WatchActivityRequest request;
  request.set_interval_seconds(options.interval);
  request.set_max_endpoints(options.endpoints);
  return ReadMonitor(context, stop, &v1::Monitor::Stub::WatchActivity, request, consume);
}

absl::Status PrintSamples(const Context& context, const TopOptions& options) {
  std::stop_source stop;
  RDMAD_ASSIGN_OR_RETURN(const auto watcher,
                         StopWatcher::Start(StopWatcher::Watch::kSignalsAndClosedOutput,
                                            [&] { stop.request_stop(); }));
  uint64_t printed = 0;
  const auto print = [&](const v1::Activity& activity) -> absl::StatusOr<bool> {
    constexpr size_t kAmple = 10'000;
    RDMAD_RETURN_IF_ERROR(
        context.json()
            ? context.Print(Record(activity))
            : Write(absl::StrJoin(LayOutActivity(activity, kAmple, kAmple), "\n") + "\n\n"));
    return ++printed < options.count;
  };
  return ReadActivity(context, stop.get_token(), options, print);
}

// Takes samples on a thread of its own, and waits for a daemon that has gone.
class SampleFeed {
 public:
  struct State {
    v1::Activity latest;
    uint64_t samples = 0;
    absl::Status problem;
  };

  SampleFeed(const Context& context, const TopOptions& options)
      : thread_([&, this](const std::stop_token& stop) { Run(context, options, stop); }) {}

  State state() const {
    const std::lock_guard lock(mutex_);
    return state_;
  }

 private:
  void Run(const Context& context, const TopOptions& options, const std::stop_token& stop) {
    const auto keep = [this](const v1::Activity& activity) {
      const std::lock_guard lock(mutex_);
      state_ = {activity, state_.samples + 1};
      return true;
    };
    while (!stop.stop_requested()) {
      const absl::Status problem = ReadActivity(context, stop, options, keep);
      std::unique_lock lock(mutex_);
      state_.problem = problem;
      std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(500),
                                             [] { return false; });
    }
  }

  mutable std::mutex mutex_;
  State state_;
  std::jthread thread_;
};

void DrawSample(const SampleFeed::State& state) {
  const FullScreen::Size size = FullScreen::size();
  std::vector<std::string> texts;
  if (!state.problem.ok()) {
    texts = {"The daemon is away. Waiting for it; q quits.", std::string(state.problem.message())};
  } else if (state.samples == 0) {
    texts = {"Taking the first sample; q quits."};
  } else {
    texts = LayOutActivity(state.latest, size.rows, size.columns);
  }
  std::vector<FullScreen::Line> lines;
  lines.reserve(texts.size());
  for (const std::string& text : texts) {
    lines.push_back({FitText(text, size.columns), IsTableHeading(text)});
  }
  FullScreen::Draw(lines);
}

absl::Status ShowLive(const Context& context, const TopOptions& options,
                      std::unique_ptr<FullScreen> opened) {
  constexpr int kRedrawMilliseconds = 40;  // ncurses writes only what has changed.
  RDMAD_ASSIGN_OR_RETURN(const auto watcher, StopWatcher::Start(StopWatcher::Watch::kSignals));
  const SampleFeed feed(context, options);
  // The screen is given back first, since the feed may be in the middle of connecting.
  const std::unique_ptr<FullScreen> screen = std::move(opened);
  for (pollfd stop{watcher->descriptor(), POLLIN}; !FullScreen::QuitWasPressed();) {
    const SampleFeed::State state = feed.state();
    if (state.samples == 0) RDMAD_RETURN_IF_ERROR(state.problem);
    DrawSample(state);
    if (state.samples >= options.count || poll(&stop, 1, kRedrawMilliseconds) > 0) break;
  }
  return absl::OkStatus();
}

absl::Status PrintEvent(const Context& context, const v1::DaemonEvent& event) {
  if (context.json()) return context.Print(Record(event));
  std::string line = absl::StrFormat("%s  %-11s ", event.time(), event.kind());
  if (!event.subject().empty()) line += event.subject() + " ";
  line += event.change();
  if (!event.detail().empty()) line += ": " + event.detail();
  return Write(Printable(line) + "\n");
}

absl::Status PrintEvents(const Context& context, bool follow) {
  std::stop_source stop;
  RDMAD_ASSIGN_OR_RETURN(const auto watcher,
                         StopWatcher::Start(StopWatcher::Watch::kSignalsAndClosedOutput,
                                            [&] { stop.request_stop(); }));
  v1::WatchEventsRequest request;
  request.set_follow(follow);
  const auto print = [&](const v1::WatchEventsResponse& response) -> absl::StatusOr<bool> {
    if (const uint64_t missed = response.missed(); missed != 0 && context.json()) {
      RDMAD_RETURN_IF_ERROR(
          context.Print(Record().Add("kind", std::string("missed")).Add("missed", missed)));
    } else if (missed != 0) {
      Note(absl::StrFormat("missed %d events, which newer ones have pushed out", missed));
    }
    for (const v1::DaemonEvent& event : response.events()) {
      RDMAD_RETURN_IF_ERROR(PrintEvent(context, event));
    }
    return true;
  };
  return ReadMonitor(context, stop.get_token(), &v1::Monitor::Stub::WatchEvents, request, print);
}

}  // namespace

void AddMonitorCommands(Command root, const Context& context) {
  const auto options = std::make_shared<TopOptions>();
  const Command top = root.Add("top", "Show engines, endpoints, rates and drops, live");
  top.Seconds("-i,--interval", options->interval, "Time between samples (default 1)");
  top.Number("-c,--count", options->count, "End after this many samples", {.min = 1});
  top.Number("--endpoints", options->endpoints, "Show at most this many (default 100)", {1, 1000});
  top.Run([&context, options] {
    if (options->interval < 0.05 || options->interval > 3600) {
      return UsageError("--interval is out of range; choose from 0.05 to 3600 seconds");
    }
    std::unique_ptr<FullScreen> screen = context.json() ? nullptr : FullScreen::Open();
    return screen ? ShowLive(context, *options, std::move(screen))
                  : PrintSamples(context, *options);
  });

  const auto no_follow = std::make_shared<bool>(false);
  const Command events =
      root.Add("events", "Print recent changes of ports, peers and the directory, and follow them");
  events.Flag("--no-follow", *no_follow, "End after the recent ones");
  events.Run([&context, no_follow] { return PrintEvents(context, !*no_follow); });
}

}  // namespace rdmad::cli
