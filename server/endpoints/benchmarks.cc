#include "server/endpoints/benchmarks.h"

#include <future>

#include "absl/strings/str_cat.h"
#include "dataplane/base/text.h"
#include "dataplane/probe/limits.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::endpoints {
namespace {

absl::Status ExplainFailure(resources::Manager& manager, const ProbeEndpoint& endpoint,
                            const rings::Completion& failure) {
  if (failure.cause == rings::Cause::kRefused) {
    return absl::InvalidArgumentError(absl::StrCat(
        "that node takes probes of at most ", failure.detail, " bytes; choose a smaller size"));
  }
  const resources::EntryKey key = failure.peer;
  const auto entries = manager.Lookup(ProbeEndpoint::kCaller, endpoint.vector(), {&key, 1});
  if (entries.ok() && entries->front().ok() && !entries->front()->problem.empty()) {
    return absl::UnavailableError(entries->front()->problem);
  }
  return absl::UnavailableError(
      absl::StrCat("a request failed with verbs status ", failure.status, " and detail ",
                   failure.detail, "; check that node, and the port with `rdmactl devices`"));
}

}  // namespace

absl::StatusOr<BenchmarkOutcome> Benchmarks::Run(const std::string& node, bool messages,
                                                 probe::Plan plan,
                                                 const std::function<bool()>& cancelled) {
  const std::unique_lock lock(running_, std::try_to_lock);
  if (!lock) {
    return absl::FailedPreconditionError("this daemon is running a benchmark; wait for it to end");
  }
  RDMAD_ASSIGN_OR_RETURN(const auto target, directory_.Resolve(directory::kNodesGroup, node));
  RDMAD_ASSIGN_OR_RETURN(const auto path, manager_.SelectPath("", target.address, {}));
  const uint32_t mtu = path.address.mtu;
  if (const auto problem = probe::CheckSize(
          plan.size, probe::MaxSize(messages, path.device.kind, mtu, target.address.mtu))) {
    return absl::InvalidArgumentError(*problem);
  }
  Address responder = target.address;
  if (messages) {
    const auto other = probe::MessageResponder::FromBlob(target.blob);
    responder.qpn = other.qpn;
    responder.qkey = kTransportQkey;
    responder.incarnation = other.incarnation;
  }
  const bool stream = plan.kind == probe::Plan::Kind::kStream;
  RDMAD_ASSIGN_OR_RETURN(
      const auto endpoint,
      ProbeEndpoint::Open(manager_, endpoints_, path,
                          probe::GeneratorLayout(messages, stream, plan.size, mtu)));
  RDMAD_ASSIGN_OR_RETURN(plan.peer, endpoint->Insert(responder));
  plan.run = static_cast<uint16_t>(NewIncarnation());

  probe::Generator generator(endpoint->MakeStation(), std::move(plan));
  std::promise<void> finished;
  endpoint->Start([&] {
    if (generator.done()) return engine::Activity::kIdle;
    const bool worked = generator.Poll();
    if (generator.done()) finished.set_value();
    return worked ? engine::Activity::kWorked : engine::Activity::kWaiting;
  });
  const std::future<void> end = finished.get_future();
  while (end.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout &&
         !cancelled()) {
  }
  endpoint->Stop();

  const probe::Result& result = generator.result();
  if (!generator.done()) return absl::CancelledError("the benchmark was cancelled");
  if (result.failure) return ExplainFailure(manager_, *endpoint, *result.failure);
  if (!result.answered) {
    return absl::UnavailableError(probe::NoAnswer(Quote(node), ToIpString(target.address.gid)));
  }
  return BenchmarkOutcome{result, path.device};
}

}  // namespace rdmad::endpoints
