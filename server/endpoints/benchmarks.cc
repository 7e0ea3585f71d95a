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
  const resources::EntryKey key = failure.peer;
  const auto entries = manager.Lookup(ProbeEndpoint::kCaller, endpoint.vector(), {&key, 1});
  if (entries.ok() && entries->front().ok() && !entries->front()->problem.empty()) {
    return absl::UnavailableError(entries->front()->problem);
  }
  return absl::UnavailableError(absl::StrCat("the device failed a request with verbs status ",
                                             failure.status, " and its own code ", failure.detail,
                                             "; check the port with `rdmactl devices`"));
}

}  // namespace

absl::StatusOr<BenchmarkOutcome> Benchmarks::Run(const std::string& node, probe::Plan plan,
                                                 const std::function<bool()>& cancelled) {
  const std::unique_lock lock(running_, std::try_to_lock);
  if (!lock) {
    return absl::FailedPreconditionError("this daemon is running a benchmark; wait for it to end");
  }
  RDMAD_ASSIGN_OR_RETURN(const auto target, directory_.Resolve(directory::kNodesGroup, node));
  RDMAD_ASSIGN_OR_RETURN(const auto path, manager_.SelectPath("", target.address, {}));
  if (const auto problem = probe::CheckSize(plan.size, path.address.mtu, target.address.mtu)) {
    return absl::InvalidArgumentError(*problem);
  }
  RDMAD_ASSIGN_OR_RETURN(
      const auto endpoint,
      ProbeEndpoint::Open(manager_, endpoints_, path, probe::kGeneratorDepth, probe::kAnswerDepth));
  RDMAD_ASSIGN_OR_RETURN(plan.peer, endpoint->Insert(target.address));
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
