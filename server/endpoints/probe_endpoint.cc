#include "server/endpoints/probe_endpoint.h"

#include <system_error>

#include "dataplane/device/vendor_errors.h"

namespace rdmad::endpoints {

absl::StatusOr<std::unique_ptr<ProbeEndpoint>> ProbeEndpoint::Open(
    resources::Resources& resources, Endpoints& endpoints, const resources::Path& path,
    const probe::Layout& layout, bool any_port, const RouteOptions& options) {
  const EndpointRequest request{.device = any_port ? "" : resources::PortName(path.device),
                                .send_depth = layout.send_depth,
                                .receive_depth = layout.receive_depth,
                                .memory_size = layout.bytes(),
                                .options = options,
                                .messages = layout.messages};
  RDMAD_ASSIGN_OR_RETURN(const resources::EndpointInfo info, endpoints.Open(kCaller, request));
  std::unique_ptr<ProbeEndpoint> self(new ProbeEndpoint(resources, endpoints, info, layout));
  if (!layout.messages && info.queue_pair.address.mtu != path.address.mtu) {
    return absl::AbortedError("the port's MTU changed meanwhile; try again");
  }

  RDMAD_RETURN_IF_ERROR(self->rings_.Attach(resources, kCaller, info));
  return self;
}

ProbeEndpoint::~ProbeEndpoint() {
  Stop();
  endpoints_.Close(kCaller, {info_.handle}).IgnoreError();  // Nobody else can have closed it.
}

absl::StatusOr<uint64_t> ProbeEndpoint::Insert(const Address& address) {
  const resources::NewEntry entry{"", address};
  RDMAD_ASSIGN_OR_RETURN(const auto results,
                         resources_.addresses().Insert(kCaller, vector(), {&entry, 1}));
  RDMAD_RETURN_IF_ERROR(results.front().status());
  return results.front()->id;
}

probe::Station ProbeEndpoint::MakeStation() {
  return {*rings_, rings_.memory(), info_.region.handle, layout_};
}

void ProbeEndpoint::Start(engine::InlineClient client) {
  client_ = std::move(client);
  engine().Run([this](engine::Loop& loop) { loop.AddInlineClient(&client_); });
}

void ProbeEndpoint::Stop() {
  engine().Run([this](engine::Loop& loop) { loop.RemoveInlineClient(&client_); });
}

std::string WhyNotSent(const rings::Completion& failure, const resources::EntryInfo& entry,
                       const device::Info& device) {
  using rings::Cause;
  if (!entry.problem.empty()) return entry.problem;
  if (failure.cause == Cause::kDevice && device.kind == "soft") {
    return std::generic_category().message(static_cast<int>(failure.detail));
  }
  if (failure.cause == Cause::kTimedOut) return "the peer did not answer";
  if (failure.cause == Cause::kPeerClosed) return "the peer's daemon has restarted";
  if (failure.cause == Cause::kDaemonPaused) return "this host's own daemon was paused";
  if (failure.cause == Cause::kUnreachable) return "no path leads to the peer";
  if (failure.cause == Cause::kFlushed) return "this host's port was reset meanwhile";
  return device::DescribeFailure(device, failure.status, failure.detail);
}

}  // namespace rdmad::endpoints
