#include "absl/strings/str_cat.h"
#include "rdmad/v1/monitor.grpc.pb.h"
#include "server/monitor/monitor.h"
#include "server/rpc/activity.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/reactors.h"

namespace rdmad::rpc {
namespace {

class ActivityCall final : public WritingCall<v1::Activity> {
 public:
  ActivityCall(grpc::CallbackServerContext& context, const Backends& backends,
               const v1::WatchActivityRequest& request, std::optional<resources::Caller> owner)
      : WritingCall(backends.watches, context, /*room=*/1),
        backends_(backends),
        seconds_(request.interval_seconds() != 0 ? request.interval_seconds() : 1),
        max_endpoints_(request.max_endpoints() != 0 ? request.max_endpoints() : 100),
        owner_(owner) {}

 private:
  Progress Advance() override {
    if (!(seconds_ >= 0.05 && seconds_ <= 3600)) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot sample every ", seconds_, " s; choose from 0.05 to 3600"));
    }
    if (max_endpoints_ > 1000) {
      return absl::InvalidArgumentError(
          absl::StrCat("a sample cannot hold ", max_endpoints_, " endpoints; ask for up to 1000"));
    }
    if (const os::Clock::time_point now = os::Clock::now(); now < due_) {
      WakeWithin(due_ - now);
    } else if (HasRoom()) {
      Offload([this] { Sample(); });
    }
    return kGoesOn;
  }

  void Sample() {
    ActivityReading now = ActivityReading::Take(backends_.resources, owner_);
    if (before_) {
      v1::Activity activity = ActivityBetween(*before_, now, max_endpoints_);
      DescribeHost(activity);
      Write(std::move(activity));
    }
    due_ =
        now.time + std::chrono::ceil<os::Clock::duration>(std::chrono::duration<double>(seconds_));
    before_ = std::move(now);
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

  const Backends& backends_;
  const double seconds_;
  const uint32_t max_endpoints_;
  const std::optional<resources::Caller> owner_;
  std::optional<ActivityReading> before_;
  os::Clock::time_point due_;
};

class EventsCall final : public WritingCall<v1::WatchEventsResponse> {
 public:
  EventsCall(grpc::CallbackServerContext& context, const Backends& backends, bool follow)
      : WritingCall(backends.watches, context, /*room=*/1), backends_(backends), follow_(follow) {}

 private:
  Progress Advance() override {
    const bool first = listener_ == nullptr;
    if (first) {
      listener_ = backends_.monitor->events().OnAdd([this] { Wake(); });
      if (follow_ && IsVisible({.group = directory::kNodesGroup}))
        nodes_ = backends_.monitor->FollowNodes();
    }
    if (!HasRoom()) return kGoesOn;
    v1::WatchEventsResponse response = ReadNews();
    if (first || response.missed() != 0 || !response.events().empty()) Write(std::move(response));
    if (follow_) return kGoesOn;
    return absl::OkStatus();
  }

  v1::WatchEventsResponse ReadNews() {
    const monitor::EventLog::Batch batch = backends_.monitor->events().Read(cursor_);
    v1::WatchEventsResponse response;
    response.set_missed(batch.missed);
    for (const monitor::Event& source : batch.events) {
      if (!IsVisible(source)) continue;
      v1::DaemonEvent& event = *response.add_events();
      event.set_time(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", source.time, absl::UTCTimeZone()));
      event.set_kind(monitor::kEventKindNames[static_cast<size_t>(source.kind)]);
      event.set_subject(source.subject);
      event.set_change(source.change);
      // Why a file was refused can quote the file.
      const bool of_files = source.kind == monitor::EventKind::kReload;
      if (caller().admin() || !of_files) event.set_detail(source.detail);
    }
    return response;
  }

  bool IsVisible(const monitor::Event& event) {
    const access::Principal& who = caller();
    const bool own = event.kind != monitor::EventKind::kPeer || who.admin() || who.node() ||
                     event.owner == OwnerOf(who);
    if (event.group.empty()) return own;
    const auto viewer = backends_.rules.Admit(who, event.group, /*joins=*/false);
    return viewer.ok() && (own || viewer->shared);
  }

  const Backends& backends_;
  const bool follow_;
  monitor::EventLog::Counts cursor_{};
  std::shared_ptr<void> nodes_;
  std::shared_ptr<void> listener_;
};

class MonitorService final : public v1::Monitor::CallbackService {
 public:
  MonitorService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::ServerWriteReactor<v1::Activity>* WatchActivity(
      grpc::CallbackServerContext* context, const v1::WatchActivityRequest* request) override {
    // One who has no session, such as a node, owns no endpoint and still sees the rest.
    std::optional<resources::Caller> owner;
    authenticator_.Serve(*context, [&](const resources::Caller& caller) {
      owner = caller;
      return absl::OkStatus();
    });
    return (new ActivityCall(*context, backends_, *request, owner))
        ->Start(authenticator_.Identify(*context));
  }

  grpc::ServerWriteReactor<v1::WatchEventsResponse>* WatchEvents(
      grpc::CallbackServerContext* context, const v1::WatchEventsRequest* request) override {
    return (new EventsCall(*context, backends_, request->follow()))
        ->Start(authenticator_.Identify(*context));
  }

 private:
  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeMonitorService(const Backends& backends,
                                                  const Authenticator& authenticator) {
  return std::make_unique<MonitorService>(backends, authenticator);
}

}  // namespace rdmad::rpc
