#include "cli/probing.h"

#include <poll.h>

#include <algorithm>
#include <memory>

#include "cli/support/stop_watcher.h"
#include "common/base/text.h"
#include "dataplane/probe/responder.h"
#include "rdmad/addresses.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad::cli {
namespace {

using probe::Plan;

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

}  // namespace

absl::StatusOr<Client> ConnectToProbe(const Context& context) {
  RDMAD_ASSIGN_OR_RETURN(Client client, context.ConnectAsOperator());
  return client.remote() ? client : context.ConnectWithSession();
}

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
    const v1::Address* port = &path.peer();  // A port is known by its first address.
    for (const v1::Member::Port& each : member->ports()) {
      if (std::ranges::count(each.other_gids(), path.peer().gid()) != 0) port = &each.address();
    }
    const auto responder =
        probe::MessageResponder::Find(member->blob(), FromMessage(*port).gid.bytes);
    if (!responder) return absl::UnavailableError(probe::NoMessageResponder(Quote(node)));
    target.address.set_qpn(responder->qpn);
    target.address.set_qkey(kTransportQkey);
    target.address.set_incarnation(responder->incarnation);
  }
  return target;
}

absl::StatusOr<Target> FindTarget(const Client& client, const std::string& label,
                                  const std::string& device, const Address& responder) {
  v1::SelectPathRequest request;
  request.set_device(device);
  *request.mutable_peer() = ToMessage(responder);
  RDMAD_ASSIGN_OR_RETURN(const v1::Path path,
                         client.Call(&v1::Endpoints::Stub::SelectPath, request));
  if (!path.messages_only()) return Target{label, /*messages=*/false, request.peer(), path};
  return absl::FailedPreconditionError(
      path.device() + " can only ping with messages, which need the directory; give a node's name");
}

absl::Status CheckSize(const Target& target, uint64_t size) {
  const auto problem = probe::CheckSize(size, target.max_size());
  return problem ? absl::InvalidArgumentError(*problem) : absl::OkStatus();
}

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

}  // namespace rdmad::cli
