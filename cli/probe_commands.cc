// ping and bench.
#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/fabric_commands.h"
#include "cli/support/stop_watcher.h"
#include "common/base/text.h"
#include "common/os/cpus.h"
#include "dataplane/probe/generator.h"
#include "dataplane/probe/limits.h"
#include "dataplane/probe/responder.h"
#include "rdmad/addresses.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad::cli {
namespace {

using probe::Plan;

constexpr uint32_t kDefaultSize = 64;
constexpr uint32_t kBandwidthSize = 1 << 20;

struct Target {
  std::string node;
  bool messages = false;
  v1::Address address;  // Of its responder.
  v1::Path path;

  uint32_t max_size() const {
    return probe::MaxSize(messages, path.device_kind(), path.address().mtu(), address.mtu());
  }
};

// Unless `use_messages` says, it uses datagrams where both ports have UD.
absl::StatusOr<Target> FindTarget(const Client& client, const std::string& node,
                                  const std::string& device, std::optional<bool> use_messages) {
  RDMAD_RETURN_IF_ERROR(ValidateName("node name", node));
  v1::ResolveRequest name;
  name.set_group("nodes");
  name.set_name(node);
  const absl::StatusOr<v1::Member> member = client.Call(&v1::Directory::Stub::Resolve, name);
  if (absl::IsNotFound(member.status())) {
    return absl::NotFoundError("there is no node " + Quote(node) +
                               "; `rdmactl group show nodes` lists those that are running");
  }
  RDMAD_RETURN_IF_ERROR(member.status());
  v1::SelectPathRequest peer;
  peer.set_device(device);
  *peer.mutable_member() = *member;
  RDMAD_ASSIGN_OR_RETURN(v1::Path path, client.Call(&v1::Endpoints::Stub::SelectPath, peer));
  const bool messages = use_messages.value_or(path.messages_only() || IsRcOnly(path.peer().qpn()));
  Target target{node, messages, path.peer(), path};
  if (messages) {
    const auto responder =
        probe::MessageResponder::Find(member->blob(), FromMessage(path.peer()).gid.bytes);
    if (!responder) return absl::UnavailableError(probe::NoMessageResponder(Quote(node)));
    target.address.set_qpn(responder->qpn);
    target.address.set_qkey(kTransportQkey);
    target.address.set_incarnation(responder->incarnation);
  }
  return target;
}

absl::Status CheckSize(const Target& target, uint64_t size) {
  const auto problem = probe::CheckSize(size, target.max_size());
  return problem ? absl::InvalidArgumentError(*problem) : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RawEndpoint>> Open(const Client& client, const v1::Path& path,
                                                  const probe::Layout& layout) {
  v1::OpenEndpointRequest request;
  request.set_service(layout.messages ? v1::SERVICE_MESSAGES : v1::SERVICE_DATAGRAMS);
  request.set_device(path.device_kind() == "soft"
                         ? path.device()
                         : path.device() + ":" + std::to_string(path.port()));
  request.set_send_depth(layout.send_depth);
  request.set_receive_depth(layout.receive_depth);
  request.set_completion_vector(0);  // Both ends of a local run share one engine.
  request.set_memory_size(layout.bytes());
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, RawEndpoint::Open(client, request));
  if (layout.messages || endpoint->mtu() == path.address().mtu()) return endpoint;
  return absl::AbortedError("the port's MTU changed meanwhile; try again");
}

probe::Station StationOf(RawEndpoint& endpoint, const probe::Layout& layout) {
  return {endpoint.rings(), endpoint.memory(), endpoint.region(), layout};
}

absl::StatusOr<uint64_t> AddPeer(RawEndpoint& endpoint, const v1::Address& peer) {
  RDMAD_ASSIGN_OR_RETURN(const v1::Entry entry, endpoint.InsertPeer(FromMessage(peer)));
  return entry.peer_id();
}

// Until one of the endpoints has a completion, a signal comes, or `deadline`.
absl::Status Sleep(std::span<RawEndpoint* const> endpoints, int signal, Deadline deadline) {
  std::vector<pollfd> descriptors{{signal, POLLIN}};
  for (RawEndpoint* endpoint : endpoints) {
    absl::Status status = endpoint->Wait(Deadline::min());
    if (!absl::IsDeadlineExceeded(status)) return status;
    descriptors.push_back({endpoint->wake_descriptor(), POLLIN});
  }
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(deadline - After({}));
  poll(descriptors.data(), descriptors.size(), std::clamp<int64_t>(wait.count(), 0, 1000));
  return absl::OkStatus();
}

// With `hold_both_ends` this process answers too; otherwise the target's engine does.
absl::StatusOr<probe::Result> RunFromClient(const Client& client, const Target& target, Plan plan,
                                            bool hold_both_ends) {
  const uint32_t mtu = target.path.address().mtu();
  const probe::Layout layout =
      probe::GeneratorLayout(target.messages, plan.kind == Plan::Kind::kStream, plan.size, mtu);
  RDMAD_ASSIGN_OR_RETURN(const auto own, Open(client, target.path, layout));
  std::vector<RawEndpoint*> endpoints{own.get()};
  std::unique_ptr<RawEndpoint> other;
  std::optional<probe::Responder> responder;
  if (hold_both_ends) {
    const probe::Layout answers =
        probe::ResponderLayout(target.messages, target.path.device_kind(), mtu);
    RDMAD_ASSIGN_OR_RETURN(other, Open(client, target.path, answers));
    RDMAD_RETURN_IF_ERROR(AddPeer(*other, own->description().queue_pair().address()).status());
    responder.emplace(StationOf(*other, answers), [](const rings::Completion&) { /* Not ours. */ });
    endpoints.push_back(other.get());
  }
  RDMAD_ASSIGN_OR_RETURN(
      plan.peer,
      AddPeer(*own, other ? other->description().queue_pair().address() : target.address));
  plan.run = static_cast<uint16_t>(NewIncarnation());

  RDMAD_ASSIGN_OR_RETURN(const auto stop, StopWatcher::Start(StopWatcher::Watch::kSignals));
  probe::Generator generator(StationOf(*own, layout), std::move(plan));
  os::SpinWait spin;
  for (bool stopping = false; !generator.done();) {
    if (!stopping && stop->requested()) {
      stopping = true;
      generator.Stop();
    }
    bool worked = generator.Poll();
    if (responder) worked |= responder->Poll();
    if (!worked && spin.KeepSpinning()) continue;
    spin.Reset();
    if (worked || generator.done()) continue;
    RDMAD_RETURN_IF_ERROR(
        Sleep(endpoints, stopping ? -1 : stop->descriptor(), generator.deadline()));
  }
  const probe::Result& result = generator.result();
  if (result.failure) return own->Explain(*result.failure);
  return result;
}

absl::Status NoAnswer(const Target& target) {
  return absl::UnavailableError(probe::NoAnswer(Quote(target.node), target.address.gid()));
}

void AddRoundTrips(Record& record, const v1::BenchmarkResult& result) {
  record.Add("rtt_min_us", result.rtt_min_us())
      .Add("rtt_p50_us", result.rtt_p50_us())
      .Add("rtt_p99_us", result.rtt_p99_us())
      .Add("rtt_max_us", result.rtt_max_us());
}

Record Describe(const Target& target, uint32_t size, const v1::BenchmarkResult& result) {
  Record record;
  record.Add("node", target.node)
      .Add("device", target.path.device())
      .Add("peer_gid", target.address.gid())
      .Add("device_kind", target.path.device_kind())
      .Add("size", size)
      .Add("sent", result.sent())
      .Add("received", result.received())
      .Add("lost", result.sent() - std::min(result.sent(), result.received()));
  return record;
}

struct PingArguments {
  std::string node;
  std::string device;
  uint64_t count = 5;
  uint32_t size = kDefaultSize;
  double interval = 0.1;
  uint32_t paths = 0;
  std::optional<uint32_t> traffic_class;
};

absl::StatusOr<v1::BenchmarkResult> PingFromEngine(const Client& client,
                                                   const PingArguments& arguments) {
  v1::PingRequest request;
  request.set_node(arguments.node);
  request.set_device(arguments.device);
  request.set_count(std::min<uint64_t>(arguments.count, UINT32_MAX));
  request.set_size(arguments.size);
  request.set_interval_seconds(arguments.interval);
  return client.Call(&v1::Admin::Stub::Ping, request, kNoDeadline);
}

absl::StatusOr<v1::BenchmarkResult> PingFromClient(const Context& context, const Client& client,
                                                   const Target& target,
                                                   const PingArguments& arguments) {
  Plan plan{.size = arguments.size,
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

// A remote daemon's engine makes the traffic, which takes no session.
absl::StatusOr<Client> ConnectToProbe(const Context& context) {
  RDMAD_ASSIGN_OR_RETURN(Client client, context.ConnectAsOperator());
  return client.remote() ? client : context.ConnectWithSession();
}

absl::Status Ping(const Context& context, const PingArguments& arguments) {
  if (arguments.paths != 0) {
    if (arguments.size == 0) return UsageError("--size 0 is too small; give 8 to the MTU");
    return PingPaths(
        context, arguments.node, arguments.device,
        {arguments.paths, arguments.count, arguments.size, arguments.traffic_class.value_or(0)});
  }
  if (arguments.traffic_class) return UsageError("--traffic-class needs --paths; add --paths 1");
  RDMAD_ASSIGN_OR_RETURN(const Client client, ConnectToProbe(context));
  RDMAD_ASSIGN_OR_RETURN(const Target target,
                         FindTarget(client, arguments.node, arguments.device, std::nullopt));
  RDMAD_RETURN_IF_ERROR(CheckSize(target, arguments.size));
  RDMAD_ASSIGN_OR_RETURN(const v1::BenchmarkResult result,
                         client.remote() ? PingFromEngine(client, arguments)
                                         : PingFromClient(context, client, target, arguments));
  Record record = Describe(target, arguments.size, result);
  AddRoundTrips(record, result);
  RDMAD_RETURN_IF_ERROR(context.Print(record));
  return result.received() != 0 ? absl::OkStatus() : NoAnswer(target);
}

struct BenchArguments {
  std::string measure;
  std::string node;
  std::string device;
  bool datagram = false;
  std::optional<uint32_t> size;
  double seconds = 2;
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

absl::Status Bench(const Context& context, const BenchArguments& arguments) {
  if (arguments.seconds <= 0 || arguments.seconds > probe::kMaxSeconds) {
    return UsageError(absl::StrFormat("--seconds %g is out of range; give more than 0, up to %g",
                                      arguments.seconds, probe::kMaxSeconds));
  }
  RDMAD_ASSIGN_OR_RETURN(const Client client, ConnectToProbe(context));
  const std::string from = !arguments.from.empty() ? arguments.from
                           : client.remote()       ? "engine"
                                                   : "client";
  RDMAD_ASSIGN_OR_RETURN(const Target target,
                         FindTarget(client, arguments.node, arguments.device, !arguments.datagram));
  const bool latency = arguments.measure == "latency";
  v1::BenchmarkRequest request;
  request.set_node(arguments.node);
  request.set_kind(latency ? v1::BenchmarkRequest::KIND_LATENCY
                           : v1::BenchmarkRequest::KIND_THROUGHPUT);
  request.set_size(arguments.size.value_or(arguments.measure == "bandwidth"
                                               ? std::min(target.max_size(), kBandwidthSize)
                                               : kDefaultSize));
  request.set_device(arguments.device);
  request.set_datagram(arguments.datagram);
  request.set_seconds(arguments.seconds);
  RDMAD_RETURN_IF_ERROR(CheckSize(target, request.size()));
  RDMAD_ASSIGN_OR_RETURN(const v1::BenchmarkResult result,
                         Measure(client, target, request, from == "engine"));

  Record record = Describe(target, request.size(), result);
  record.Add("service", std::string(target.messages ? "messages" : "datagrams"))
      .Add("from", from)
      .Add("seconds", result.seconds());
  if (latency) {
    AddRoundTrips(record, result);
  } else {
    const double rate = result.seconds() > 0 ? result.received() / result.seconds() : 0;
    record.Add("messages_per_second", static_cast<uint64_t>(rate))
        .Add("bytes_per_second", static_cast<uint64_t>(rate * request.size()));
  }
  RDMAD_RETURN_IF_ERROR(context.Print(record));
  return result.received() != 0 ? absl::OkStatus() : NoAnswer(target);
}

}  // namespace

void AddProbeCommands(Command root, const Context& context) {
  constexpr char kNodeHelp[] = "A daemon's name, as `rdmactl group show nodes` lists it";
  constexpr char kDeviceHelp[] = "The port to send from (default: the one that pairs best)";
  const auto ping = std::make_shared<PingArguments>();
  Command command = root.Add("ping", "Send datagrams to a node's engine, and time the answers");
  command.Text("NODE", ping->node, kNodeHelp).Required();
  command.Text("--device", ping->device, kDeviceHelp);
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
                 "With --paths, the traffic class: DSCP times 4 (default: 0)", {.max = 255});
  command.Run([&context, ping] { return Ping(context, *ping); });

  const auto bench = std::make_shared<BenchArguments>();
  command = root.Add("bench", "Measure the round trip, rate or bandwidth to a node");
  command.Choice("MEASURE", bench->measure, {"latency", "rate", "bandwidth"}, "What to measure")
      .Required();
  command.Text("NODE", bench->node, kNodeHelp).Required();
  command.Text("--device", bench->device, kDeviceHelp);
  command.Flag("--datagram", bench->datagram, "Use datagrams rather than reliable messages");
  command.Size("--size", bench->size,
               "Bytes in each (default: 64; for bandwidth 1 MiB, or the MTU with --datagram)");
  command.Seconds("--seconds", bench->seconds, "How long to run (default: 2)");
  command.Choice(
      "--from", bench->from, {"client", "engine"},
      "Who generates the traffic: rdmactl, or the daemon's engine (the default with --server)");
  command.Run([&context, bench] { return Bench(context, *bench); });
}

}  // namespace rdmad::cli
