#include "server/endpoints/benchmarks.h"

#include <future>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "dataplane/probe/limits.h"
#include "server/endpoints/member_path.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::endpoints {
namespace {

absl::Status ExplainFailure(resources::Resources& resources, const ProbeEndpoint& endpoint,
                            const rings::Completion& failure) {
  if (failure.cause == rings::Cause::kRefused) {
    return absl::InvalidArgumentError(absl::StrCat(
        "that node takes probes of at most ", failure.detail, " bytes; choose a smaller size"));
  }
  const resources::EntryKey key = failure.peer;
  const auto entries =
      resources.addresses().Lookup(ProbeEndpoint::kCaller, endpoint.vector(), {&key, 1});
  const bool known = entries.ok() && entries->front().ok();
  return absl::UnavailableError(
      absl::StrCat("cannot reach that node: ",
                   WhyNotSent(failure, known ? *entries->front() : resources::EntryInfo(),
                              endpoint.info().domain.device)));
}

}  // namespace

absl::StatusOr<BenchmarkOutcome> Benchmarks::Run(const ProbeTarget& target, bool messages,
                                                 probe::Plan plan,
                                                 const std::function<bool()>& cancelled) {
  const std::unique_lock lock(running_, std::try_to_lock);
  if (!lock) {
    return absl::FailedPreconditionError("this daemon is running a benchmark; wait for it to end");
  }
  return Generate(target, messages, std::move(plan), cancelled);
}

absl::StatusOr<BenchmarkOutcome> Benchmarks::Ping(const ProbeTarget& target, probe::Plan plan,
                                                  const std::function<bool()>& cancelled) {
  if (!pings_.try_acquire()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this daemon is running ", kMaxPings, " pings, its limit; try again shortly"));
  }
  absl::StatusOr<BenchmarkOutcome> outcome =
      Generate(target, std::nullopt, std::move(plan), cancelled);
  pings_.release();
  return outcome;
}

absl::StatusOr<BenchmarkOutcome> Benchmarks::Generate(const ProbeTarget& target,
                                                      std::optional<bool> use_messages,
                                                      probe::Plan plan,
                                                      const std::function<bool()>& cancelled) {
  const std::string node = Quote(target.address ? ToString(*target.address) : target.node);
  RDMAD_ASSIGN_OR_RETURN(const auto member,
                         target.address ? directory::Member{.address = *target.address}
                                        : directory_.Resolve(directory::kNodesGroup, target.node));
  RDMAD_ASSIGN_OR_RETURN(const auto path, SelectPathTo(resources_, target.device, member));
  const bool messages =
      use_messages.value_or(!path.device.can_answer_datagrams() || IsRcOnly(path.peer.qpn));
  const uint32_t mtu = path.address.mtu;
  if (const auto problem = probe::CheckSize(
          plan.size, probe::MaxSize(messages, path.device.kind, mtu, path.peer.mtu))) {
    return absl::InvalidArgumentError(*problem);
  }
  Address responder = path.peer;
  if (messages) {
    const auto other = probe::MessageResponder::Find(member.blob, path.peer_port.bytes);
    if (!other) return absl::UnavailableError(probe::NoMessageResponder(node));
    responder.qpn = other->qpn;
    responder.qkey = kTransportQkey;
    responder.incarnation = other->incarnation;
  }
  const bool stream = plan.kind == probe::Plan::Kind::kStream;
  RDMAD_ASSIGN_OR_RETURN(
      const auto endpoint,
      ProbeEndpoint::Open(resources_, endpoints_, path,
                          probe::GeneratorLayout(messages, stream, plan.size, mtu)));
  RDMAD_ASSIGN_OR_RETURN(plan.peer, endpoint->Insert(responder));
  plan.run = static_cast<uint16_t>(NewIncarnation());

  // Between the probes of a ping the engine may sleep, and this thread is its timer.
  const bool paced = plan.interval > probe::Clock::duration::zero();
  const std::chrono::milliseconds look_every(paced ? 2 : 200);
  probe::Generator generator(endpoint->MakeStation(), std::move(plan));
  std::promise<void> finished;
  endpoint->Start([&] {
    if (generator.done()) return engine::Activity::kIdle;
    const bool worked = generator.Poll();
    if (generator.done()) finished.set_value();
    if (worked) return engine::Activity::kWorked;
    return paced ? engine::Activity::kIdle : engine::Activity::kWaiting;
  });
  const std::future<void> end = finished.get_future();
  while (end.wait_for(look_every) == std::future_status::timeout && !cancelled()) {
    if (paced) endpoint->Wake();
  }
  endpoint->Stop();

  const probe::Result& result = generator.result();
  if (!generator.done()) return absl::CancelledError("the benchmark was cancelled");
  if (result.failure) return ExplainFailure(resources_, *endpoint, *result.failure);
  if (!result.answered) {
    return absl::UnavailableError(probe::NoAnswer(node, ToIpString(responder.gid)));
  }
  return BenchmarkOutcome{result, path.device};
}

}  // namespace rdmad::endpoints
