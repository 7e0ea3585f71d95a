#include "server/handover/successor.h"

#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/run_directory.h"
#include "common/os/unix_socket.h"
#include "server/handover/launcher.h"
#include "server/logging.h"
#include "server/run_directory_lock.h"

namespace rdmad::handover {
namespace {

using namespace std::chrono_literals;

// The predecessor may first have to finish with another successor.
constexpr Channel::Patience kForPredecessor{60s};
// A daemon that has the lock but no update.sock may be starting, or be taking over itself.
constexpr auto kUntilItListens = 5s;
constexpr auto kBetweenLooks = 10ms;

}  // namespace

Successor::Successor(const server::Options& options, os::Descriptor socket)
    : options_(options), channel_(std::move(socket), "the running daemon") {}

absl::StatusOr<std::unique_ptr<Successor>> Successor::Greet(const server::Options& options,
                                                            os::Descriptor& own_lock) {
  const std::string path = options.run_directory + os::kUpdateSocket;
  for (auto give_up = os::Clock::now() + kUntilItListens;;
       std::this_thread::sleep_for(kBetweenLooks)) {
    if (os::Descriptor socket = os::ConnectToUnixSocket(path, SOCK_SEQPACKET); socket.valid()) {
      std::unique_ptr<Successor> self(new Successor(options, std::move(socket)));
      const absl::Status welcomed = self->AwaitWelcome();
      if (welcomed.ok()) return self;
      if (!self->channel_.vanished()) self->GiveUp(welcomed);
      give_up = os::Clock::now() + kUntilItListens;
    } else if (errno == EACCES) {
      return absl::PermissionDeniedError("cannot take over in " + Quote(options.run_directory) +
                                         ": only the daemon's own user or root can; use sudo");
    }
    absl::StatusOr<os::Descriptor> lock = server::LockRunDirectory(options.run_directory);
    if (lock.ok()) {
      own_lock = *std::move(lock);
      return nullptr;
    }
    if (!absl::IsAlreadyExists(lock.status())) return lock.status();
    if (os::Clock::now() < give_up) continue;
    return absl::FailedPreconditionError(
        "the daemon in " + Quote(options.run_directory) +
        " does not hand over, and is probably of an older release; restart it instead");
  }
}

absl::Status Successor::AwaitWelcome() {
  const Versions versions = Versions::Ours();
  RDMAD_RETURN_IF_ERROR(channel_.Send(Step::kHello, std::as_bytes(std::span(&versions, 1))));
  RDMAD_ASSIGN_OR_RETURN(os::Snapshot snapshot,
                         channel_.AwaitSnapshot(Step::kWelcome, kForPredecessor));
  welcome_.Carry(snapshot);
  RDMAD_RETURN_IF_ERROR(snapshot.status());
  if (welcome_.node != options_.node) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the running daemon is node ", Quote(welcome_.node), ", and this one ",
        Quote(options_.node), "; give the same --node, or restart the daemon instead"));
  }
  os::InheritBoundSockets(std::move(welcome_.sockets));
  heartbeat_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (!std::condition_variable_any().wait_for(lock, stop, 100ms,
                                                   [&] { return stop.stop_requested(); }))
      channel_.Send(Step::kWorking).IgnoreError();
  });
  return absl::OkStatus();
}

void Successor::HoldEngines(engine::EngineGroup& engines) {
  engines.RunOnAll([&](size_t index, engine::Loop&) {
    engines[index].SetPace(engine::Engine::Pace::kCommandsOnly);
  });
}

absl::Status Successor::Load(const State& state, declared::State& declared) {
  // Requests for RC links are still the predecessor's to answer.
  state.resources.rc().SetRelay(nullptr);
  access::quotas_waived = true;
  RDMAD_RETURN_IF_ERROR(channel_.Send(Step::kPrepared));
  {
    RDMAD_ASSIGN_OR_RETURN(os::Snapshot objects,
                           channel_.AwaitSnapshot(Step::kObjects, kForPredecessor));
    RDMAD_RETURN_IF_ERROR(state.Carry(objects, declared));
  }
  engine::EngineGroup& engines = state.resources.engines();
  engines.Flush();
  RDMAD_RETURN_IF_ERROR(channel_.Send(Step::kRestored));

  traffic_.resize(welcome_.engines);
  for (os::Snapshot& snapshot : traffic_) {
    RDMAD_ASSIGN_OR_RETURN(snapshot, channel_.AwaitSnapshot(Step::kTraffic, kForPredecessor));
  }
  engines.RunOnAll([&](size_t index, engine::Loop& loop) {
    if (index < traffic_.size())
      traffic_[index].Section(
          true, [&] { loop.Carry(traffic_[index], state.resources.succession().ports()); });
    engines[index].SetPace(engine::Engine::Pace::kStill);
  });
  for (const os::Snapshot& snapshot : traffic_) RDMAD_RETURN_IF_ERROR(snapshot.status());
  return channel_.Send(Step::kReady);
}

absl::StatusOr<os::Descriptor> Successor::AwaitGo() {
  // The predecessor may already have let go, so only it can call this off.
  absl::StatusOr<Channel::Packet> go = channel_.Await(Step::kGo, {std::chrono::days(7)});
  if (go.ok() && go->files.size() == 1) return std::move(go->files.front());
  if (!go.ok() && !channel_.vanished()) return go.status();
  // It has died with its engines stopped, so we have all that it had.
  for (const auto give_up = os::Clock::now() + kUntilItListens;; std::this_thread::sleep_for(1ms)) {
    absl::StatusOr<os::Descriptor> lock = server::LockRunDirectory(options_.run_directory);
    if (lock.ok() || os::Clock::now() > give_up) return lock;
  }
}

os::Descriptor Successor::TakeOver(const State& state, declared::State& declared) {
  if (const absl::Status loaded = Load(state, declared); !loaded.ok()) GiveUp(loaded);
  absl::StatusOr<os::Descriptor> lock = AwaitGo();
  if (!lock.ok()) GiveUp(lock.status());

  state.resources.ports().TakeOver();
  engine::EngineGroup& engines = state.resources.engines();
  for (size_t index = 0; index < engines.size(); ++index) {
    engines[index].still_loop().TakeOver();
    engines[index].SetPace(engine::Engine::Pace::kRunning);
  }
  // Traffic waits for these, so they come before the control thread's longer work.
  state.resources.succession().AwaitRoutes();
  heartbeat_ = {};
  traffic_.clear();
  server::SignLock(*lock);
  os::InheritBoundSockets({});
  state.directory.HoldLeases(false);
  state.resources.rc().SetRelay(&state.directory.directory().relay());
  return *std::move(lock);
}

void Successor::AwaitPredecessorsEnd() { channel_.Await(Step::kGo, {1s}).IgnoreError(); }

void Successor::GiveUp(const absl::Status& reason) {
  if (channel_.vanished()) {
    server::ReportFailure("the running daemon has died in mid-hand-over; starting afresh");
    execv("/proc/self/exe", ArgumentPointers(options_.arguments).data());
  }
  channel_.GiveUp(reason);
  server::ReportFailure(
      absl::StrCat("cannot take over, and the running daemon carries on: ", reason.message()));
  std::_Exit(1);
}

}  // namespace rdmad::handover
