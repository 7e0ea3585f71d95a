#include <thread>

#include "absl/strings/str_cat.h"
#include "rdmad/v1/monitor.grpc.pb.h"
#include "server/monitor/monitor.h"
#include "server/rpc/activity.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/convert.h"
#include "server/rpc/open_streams.h"
#include "server/rpc/services.h"

namespace rdmad::rpc {
namespace {

class MonitorService final : public v1::Monitor::Service {
 public:
  MonitorService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status WatchActivity(grpc::ServerContext* context, const v1::WatchActivityRequest* request,
                             grpc::ServerWriter<v1::Activity>* writer) override {
    const absl::StatusOr<access::Principal> who = authenticator_.Identify(*context);
    if (!who.ok()) return ToGrpc(who.status());
    return ToGrpc(backends_.watches.Run(*context, *who,
                                        [&] { return SendActivity(*context, *request, *writer); }));
  }

  grpc::Status WatchEvents(grpc::ServerContext* context, const v1::WatchEventsRequest* request,
                           grpc::ServerWriter<v1::WatchEventsResponse>* writer) override {
    const absl::StatusOr<access::Principal> who = authenticator_.Identify(*context);
    if (!who.ok()) return ToGrpc(who.status());
    return ToGrpc(backends_.watches.Run(
        *context, *who, [&] { return SendEvents(*context, *who, request->follow(), *writer); }));
  }

 private:
  // How long a cancelled call, or a daemon that stops, may go unnoticed.
  static constexpr std::chrono::milliseconds kPatience{250};

  absl::Status SendActivity(grpc::ServerContext& context, const v1::WatchActivityRequest& request,
                            grpc::ServerWriter<v1::Activity>& writer) {
    const double seconds = request.interval_seconds() != 0 ? request.interval_seconds() : 1;
    const uint32_t limit = request.max_endpoints() != 0 ? request.max_endpoints() : 100;
    if (!(seconds >= 0.05 && seconds <= 3600)) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot sample every ", seconds, " s; choose from 0.05 to 3600"));
    }
    if (limit > 1000) {
      return absl::InvalidArgumentError(
          absl::StrCat("a sample cannot hold ", limit, " endpoints; ask for up to 1000"));
    }
    // One who has no session, such as a node, owns no endpoint and still sees the rest.
    std::optional<resources::Caller> owner;
    authenticator_.Serve(context, [&](const resources::Caller& caller) {
      owner = caller;
      return absl::OkStatus();
    });

    const auto interval =
        std::chrono::ceil<os::Clock::duration>(std::chrono::duration<double>(seconds));
    ActivityReading before = ActivityReading::Take(backends_.manager, owner);
    while (!context.IsCancelled()) {
      const auto due = before.time + interval;
      std::this_thread::sleep_until(std::min(due, os::Clock::now() + kPatience));
      if (os::Clock::now() < due) continue;
      ActivityReading now = ActivityReading::Take(backends_.manager, owner);
      v1::Activity activity = ActivityBetween(before, now, limit);
      DescribeHost(activity);
      if (!writer.Write(activity)) break;
      before = std::move(now);
    }
    return absl::CancelledError("the call was cancelled");
  }

  void DescribeHost(v1::Activity& activity) const {
    activity.set_node(backends_.node);
    activity.set_uptime_seconds((os::Clock::now() - backends_.started) / std::chrono::seconds(1));
    activity.set_directory_problem(std::string(backends_.directory.health().message()));
    for (const monitor::PortHistory& source : backends_.monitor->ports()) {
      v1::Activity::Port& port = *activity.add_ports();
      port.set_name(resources::PortName(source.info));
      port.set_kind(source.info.kind);
      port.set_up(source.problem.ok());
      port.set_mtu(source.state.mtu);
      port.set_flaps(source.flaps);
    }
  }

  absl::Status SendEvents(grpc::ServerContext& context, const access::Principal& who, bool follow,
                          grpc::ServerWriter<v1::WatchEventsResponse>& writer) {
    const auto visible = [&](const monitor::Event& event) {
      const bool own = event.kind != monitor::EventKind::kPeer || who.admin() || who.node() ||
                       event.owner == OwnerOf(who);
      if (event.group.empty()) return own;
      const auto viewer = backends_.rules.Admit(who, event.group, /*joins=*/false);
      return viewer.ok() && (own || viewer->shared);
    };
    const auto nodes = follow && visible({.group = directory::kNodesGroup})
                           ? backends_.monitor->FollowNodes()
                           : nullptr;
    monitor::EventLog::Counts cursor{};
    for (bool first = true; !context.IsCancelled(); first = false) {
      const monitor::EventLog::Batch batch =
          backends_.monitor->events().Read(cursor, first ? kPatience.zero() : kPatience);
      v1::WatchEventsResponse response;
      response.set_missed(batch.missed);
      for (const monitor::Event& source : batch.events) {
        if (!visible(source)) continue;
        v1::DaemonEvent& event = *response.add_events();
        event.set_time(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", source.time, absl::UTCTimeZone()));
        event.set_kind(monitor::kEventKindNames[static_cast<size_t>(source.kind)]);
        event.set_subject(source.subject);
        event.set_change(source.change);
        // Why a file was refused can quote the file.
        const bool of_files = source.kind == monitor::EventKind::kReload;
        if (who.admin() || !of_files) event.set_detail(source.detail);
      }
      if (!first && response.missed() == 0 && response.events().empty()) continue;
      if (!writer.Write(response)) break;
      if (!follow) return absl::OkStatus();
    }
    return absl::CancelledError("the call was cancelled");
  }

  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeMonitorService(const Backends& backends,
                                                  const Authenticator& authenticator) {
  return std::make_unique<MonitorService>(backends, authenticator);
}

}  // namespace rdmad::rpc
