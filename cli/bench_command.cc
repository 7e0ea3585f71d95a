#include <pthread.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/probing.h"
#include "cli/support/stop_watcher.h"
#include "common/os/cpus.h"

namespace rdmad::cli {
namespace {

using probe::Plan;

constexpr uint32_t kBandwidthSize = 1 << 20;

struct BenchArguments {
  std::string measure;
  std::string node;
  std::string device;
  bool datagram = false;
  std::optional<uint32_t> size;
  std::optional<double> seconds;
  std::string from;
};

// Sharing a core with an engine would measure the scheduler.
void MoveAwayFromEngines(const v1::DaemonStatus& status) {
  for (const int cpu : os::AllowedCpus()) {
    const auto on_cpu = [&](const auto& engine) { return static_cast<int>(engine.cpu()) == cpu; };
    if (std::any_of(status.engines().begin(), status.engines().end(), on_cpu)) continue;
    return os::PinThread(pthread_self(), cpu).IgnoreError();
  }
}

absl::StatusOr<v1::BenchmarkResult> Measure(const Client& client, const Target& target,
                                            const v1::BenchmarkRequest& request, bool from_engine) {
  if (from_engine) {
    return client.Call(&v1::Admin::Stub::RunBenchmark, request,
                       AfterSeconds(request.seconds()) + kCallTimeout);
  }
  RDMAD_ASSIGN_OR_RETURN(const v1::DaemonStatus status,
                         client.Call(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest()));
  MoveAwayFromEngines(status);
  const bool latency = request.kind() == v1::BenchmarkRequest::KIND_LATENCY;
  const Plan plan{.kind = latency ? Plan::Kind::kEcho : Plan::Kind::kStream,
                  .size = request.size(),
                  .duration = std::chrono::ceil<probe::Clock::duration>(
                      std::chrono::duration<double>(request.seconds()))};
  RDMAD_ASSIGN_OR_RETURN(const probe::Result run,
                         RunFromClient(client, target, plan, status.node() == target.node));
  if (!run.answered) return NoAnswer(target);
  v1::BenchmarkResult result;
  probe::Summarize(run, result);
  return result;
}

// One kind of run, at any size.
class Bench {
 public:
  Bench(const Client& client, const Target& target, const BenchArguments& arguments)
      : client_(client), target_(target), arguments_(arguments) {}

  std::string from() const {
    return !arguments_.from.empty() ? arguments_.from : client_.remote() ? "engine" : "client";
  }

  absl::StatusOr<v1::BenchmarkResult> Run(bool latency, uint32_t size, double seconds) const {
    RDMAD_RETURN_IF_ERROR(CheckSize(target_, size));
    v1::BenchmarkRequest request;
    request.set_node(arguments_.node);
    request.set_kind(latency ? v1::BenchmarkRequest::KIND_LATENCY
                             : v1::BenchmarkRequest::KIND_THROUGHPUT);
    request.set_size(size);
    request.set_device(arguments_.device);
    request.set_datagram(arguments_.datagram);
    request.set_seconds(arguments_.seconds.value_or(seconds));
    return Measure(client_, target_, request, from() == "engine");
  }

  absl::Status PrintOne(const Context& context) const {
    const bool latency = arguments_.measure == "latency";
    const uint32_t size = arguments_.size.value_or(
        arguments_.measure == "bandwidth" ? std::min(target_.max_size(), kBandwidthSize)
                                          : kDefaultProbeSize);
    RDMAD_ASSIGN_OR_RETURN(const v1::BenchmarkResult result, Run(latency, size, kSeconds));
    Record record = Describe(target_, size, result);
    record.Add("service", std::string(target_.messages ? "messages" : "datagrams"))
        .Add("from", from())
        .Add("seconds", result.seconds());
    if (latency) {
      AddRoundTrips(record, result);
    } else {
      AddRates(record, size, result);
    }
    RDMAD_RETURN_IF_ERROR(context.Print(record));
    return result.received() != 0 ? absl::OkStatus() : NoAnswer(target_);
  }

  absl::Status PrintSweep(const Context& context) const {
    const uint32_t largest = arguments_.size.value_or(target_.max_size());
    RDMAD_RETURN_IF_ERROR(CheckSize(target_, largest));
    Listing sizes(context.json(), {"size", "rtt_p50_us", "rtt_p99_us", "messages_per_second",
                                   "bytes_per_second", "lost", "device_kind"});
    // By threes, since powers of two would miss what happens beside a boundary.
    for (uint32_t size = probe::kMinSize;; size = std::min(3 * size, largest)) {
      RDMAD_ASSIGN_OR_RETURN(const v1::BenchmarkResult echoes, Run(true, size, kSweepSeconds));
      if (StopWatcher::Signalled()) break;
      RDMAD_ASSIGN_OR_RETURN(const v1::BenchmarkResult stream, Run(false, size, kSweepSeconds));
      if (StopWatcher::Signalled()) break;
      if (echoes.received() == 0 || stream.received() == 0) return NoAnswer(target_);
      Record record = Describe(target_, size, stream);
      AddRoundTrips(record, echoes);
      AddRates(record, size, stream);
      sizes.Add(record);
      if (size == largest) break;
    }
    return context.Print("sizes", sizes);
  }

 private:
  static constexpr double kSeconds = 2;
  static constexpr double kSweepSeconds = 0.25;

  static void AddRates(Record& record, uint32_t size, const v1::BenchmarkResult& result) {
    const double rate = result.seconds() > 0 ? result.received() / result.seconds() : 0;
    record.Add("messages_per_second", static_cast<uint64_t>(rate))
        .Add("bytes_per_second", static_cast<uint64_t>(rate * size));
  }

  const Client& client_;
  const Target& target_;
  const BenchArguments& arguments_;
};

absl::Status RunBench(const Context& context, const BenchArguments& arguments) {
  if (const std::optional<double> seconds = arguments.seconds;
      seconds && (*seconds <= 0 || *seconds > probe::kMaxSeconds)) {
    return UsageError(absl::StrFormat("--seconds %g is out of range; give more than 0, up to %g",
                                      *seconds, probe::kMaxSeconds));
  }
  RDMAD_ASSIGN_OR_RETURN(const Client client, ConnectToProbe(context));
  RDMAD_ASSIGN_OR_RETURN(const Target target,
                         FindTarget(client, arguments.node, arguments.device, !arguments.datagram));
  const Bench bench(client, target, arguments);
  return arguments.measure == "sweep" ? bench.PrintSweep(context) : bench.PrintOne(context);
}

}  // namespace

void AddBenchCommand(Command root, const Context& context) {
  const auto bench = std::make_shared<BenchArguments>();
  Command command = root.Add("bench", "Measure the round trip, rate or bandwidth to a node");
  command
      .Choice("MEASURE", bench->measure, {"latency", "rate", "bandwidth", "sweep"},
              "What to measure; a sweep takes them all, at many sizes")
      .Required();
  command.Text("NODE", bench->node, kNodeHelp).Required();
  command.Text("--device", bench->device, kSourcePortHelp);
  command.Flag("--datagram", bench->datagram, "Use datagrams rather than reliable messages");
  command.Size("--size", bench->size,
               "Bytes in each (default: 64; for bandwidth 1 MiB, or the MTU with --datagram); for "
               "a sweep, the most");
  command.Seconds("--seconds", bench->seconds,
                  "How long to run (default: 2; for each step of a sweep, 0.25)");
  command.Choice(
      "--from", bench->from, {"client", "engine"},
      "Who generates the traffic: rdmactl, or the daemon's engine (the default with --server)");
  command.Run([&context, bench] { return RunBench(context, *bench); });
}

}  // namespace rdmad::cli
