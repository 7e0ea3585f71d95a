#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/fabric_commands.h"
#include "cli/ping_destination.h"
#include "cli/probing.h"
#include "rdmad/addresses.h"

namespace rdmad::cli {
namespace {

struct PingArguments {
  std::string node;
  std::string device;
  uint64_t count = 5;
  uint32_t size = kDefaultProbeSize;
  double interval = 0.1;
  uint32_t paths = 0;
  std::optional<uint32_t> traffic_class;
};

absl::StatusOr<v1::BenchmarkResult> PingFromEngine(const Client& client, const PingDestination& to,
                                                   const PingArguments& arguments) {
  v1::PingRequest request;
  request.set_node(to.node);
  if (to.responder) *request.mutable_address() = ToMessage(*to.responder);
  request.set_device(arguments.device);
  request.set_count(std::min<uint64_t>(arguments.count, UINT32_MAX));
  request.set_size(arguments.size);
  request.set_interval_seconds(arguments.interval);
  return client.Call(&v1::Admin::Stub::Ping, request, kNoDeadline);
}

absl::StatusOr<v1::BenchmarkResult> PingFromClient(const Context& context, const Client& client,
                                                   const Target& target,
                                                   const PingArguments& arguments) {
  probe::Plan plan{.size = arguments.size,
                   .count = arguments.count,
                   .interval = std::chrono::ceil<probe::Clock::duration>(
                       std::chrono::duration<double>(arguments.interval)),
                   .needs_greeting = false};
  if (!context.json()) {
    plan.on_echo = [&](uint64_t number, std::optional<probe::Clock::duration> time) {
      const std::string outcome =
          time
              ? absl::StrFormat("%.1f us", std::chrono::duration<double, std::micro>(*time).count())
              : "no answer";
      Note(absl::StrFormat("%s, probe %d: %s", arguments.node, number, outcome));
    };
  }
  RDMAD_ASSIGN_OR_RETURN(const probe::Result run, RunFromClient(client, target, plan, false));
  v1::BenchmarkResult result;
  probe::Summarize(run, result);
  return result;
}

absl::Status Ping(const Context& context, const PingArguments& arguments) {
  if (arguments.paths != 0 && arguments.size == 0)
    return UsageError("--size 0 is too small; give 8 to the MTU");
  if (arguments.paths == 0 && arguments.traffic_class)
    return UsageError("--traffic-class needs --paths; add --paths 1");
  RDMAD_ASSIGN_OR_RETURN(const Client client, ConnectToProbe(context));
  RDMAD_ASSIGN_OR_RETURN(const PingDestination to, ParsePingDestination(client, arguments.node));
  if (arguments.paths != 0) {
    if (to.node.empty()) {
      return absl::NotFoundError(
          "no node of this directory has that address, and --paths needs its daemon's help; ping "
          "without --paths");
    }
    return PingPaths(
        context, to.node, arguments.device,
        {arguments.paths, arguments.count, arguments.size, arguments.traffic_class.value_or(0)});
  }
  const std::string& label = to.node.empty() ? arguments.node : to.node;
  RDMAD_ASSIGN_OR_RETURN(const Target target,
                         to.responder
                             ? FindTarget(client, label, arguments.device, *to.responder)
                             : FindTarget(client, to.node, arguments.device, std::nullopt));
  RDMAD_RETURN_IF_ERROR(CheckSize(target, arguments.size));
  RDMAD_ASSIGN_OR_RETURN(const v1::BenchmarkResult result,
                         client.remote() ? PingFromEngine(client, to, arguments)
                                         : PingFromClient(context, client, target, arguments));
  Record record = Describe(target, arguments.size, result);
  AddRoundTrips(record, result);
  RDMAD_RETURN_IF_ERROR(context.Print(record));
  return result.received() != 0 ? absl::OkStatus() : NoAnswer(target);
}

}  // namespace

void AddPingCommand(Command root, const Context& context) {
  const auto ping = std::make_shared<PingArguments>();
  Command command = root.Add("ping", "Send datagrams to a node's engine, and time the answers");
  command.Text("NODE", ping->node, std::string(kNodeHelp) + ", or its address").Required();
  command.Text("--device", ping->device, kSourcePortHelp);
  command.Number("-c,--count", ping->count, "How many to send (default: 5)", {.min = 1});
  command.Size("--size", ping->size, "Bytes in each, from 8 to the MTU (default: 64)");
  const Option interval =
      command.Seconds("-i,--interval", ping->interval, "The time between two (default: 0.1)");
  command
      .Number("--paths", ping->paths,
              "Send that many over each of N flow labels, also at the full MTU, and both ways",
              {.min = 1, .max = 256})
      .Excludes(interval);
  command.Number("--traffic-class", ping->traffic_class,
                 "With --paths, the traffic class: DSCP times 4 (default: the daemon's)",
                 {.max = 255});
  command.Run([&context, ping] { return Ping(context, *ping); });
}

}  // namespace rdmad::cli
