#include "server/handover/predecessor.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::handover {
namespace {

using namespace std::chrono_literals;
using Pace = engine::Engine::Pace;

constexpr Channel::Patience kWhileAllRuns{30s, 2s};
constexpr Channel::Patience kWhileRequestsWait{20s, 2s};
// Well within the 10 s after which peers would give up.
constexpr Channel::Patience kWhileTrafficWaits{4s, 1s};

std::string Describe(const Versions& versions) {
  return absl::StrCat("ring version ", versions.rings, ", wire version ", versions.wire,
                      " and snapshot version ", versions.snapshot);
}

}  // namespace

absl::Status Predecessor::Accept(const os::Descriptor& listener) {
  os::Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    std::this_thread::sleep_for(100ms);  // With no descriptor free, the listener stays readable.
    return absl::OkStatus();
  }
  successor_ = peer.pid;
  Channel channel(std::move(socket), "the successor", parts_.stop_descriptor);
  const absl::Status failure =
      access::CanReachAdminSocket(peer.uid)
          ? Greet(channel)
          : absl::PermissionDeniedError("only the daemon's own user or root can take over");
  channel.GiveUp(failure);
  spdlog::warn("the hand-over to pid {} failed, and this daemon carries on: {}", successor_,
               absl::CEscape(failure.message()));
  absl::Status serving = std::exchange(paused_, false) ? parts_.servers.Start() : absl::OkStatus();
  parts_.launcher.OnOutcome(successor_, failure);
  return serving;
}

absl::Status Predecessor::Greet(Channel& channel) {
  RDMAD_ASSIGN_OR_RETURN(const Channel::Packet hello, channel.Await(Step::kHello, kWhileAllRuns));
  Versions theirs;
  std::memcpy(static_cast<void*>(&theirs), hello.body.data(),
              std::min(sizeof theirs, hello.body.size()));
  if (theirs != Versions::Ours()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the running daemon has ", Describe(Versions::Ours()), ", and the new one ",
                     Describe(theirs), "; restart the daemon instead"));
  }
  resources::Resources& resources = parts_.state.resources;
  {
    os::Snapshot snapshot = channel.NewSnapshot();
    Welcome{parts_.node, resources.engines().size(), resources.succession().EnginesInUse(),
            os::CopyBoundSockets()}
        .Carry(snapshot);
    RDMAD_RETURN_IF_ERROR(channel.Send(Step::kWelcome, snapshot));
  }
  RDMAD_RETURN_IF_ERROR(channel.Await(Step::kPrepared, kWhileAllRuns).status());
  return HandOverObjects(channel);
}

absl::Status Predecessor::HandOverObjects(Channel& channel) {
  const State& state = parts_.state;
  spdlog::info("handing over to pid {}", successor_);
  paused_ = true;
  const absl::Cleanup release = [&] {
    state.resources.succession().ReleaseGroupUpdates();
    state.directory.HoldLeases(false);
  };
  state.directory.HoldLeases(true);
  RDMAD_RETURN_IF_ERROR(parts_.servers.Pause());
  const auto no_reload = parts_.reloader.Hold();
  state.resources.succession().HoldGroupUpdates();
  {
    os::Snapshot snapshot = channel.NewSnapshot();
    RDMAD_RETURN_IF_ERROR(state.Carry(snapshot, no_reload.second.second));
    RDMAD_RETURN_IF_ERROR(channel.Send(Step::kObjects, snapshot));
  }
  RDMAD_RETURN_IF_ERROR(channel.Await(Step::kRestored, kWhileRequestsWait).status());
  return HandOverTraffic(channel);
}

absl::Status Predecessor::StopEngines() {
  engine::EngineGroup& engines = parts_.state.resources.engines();
  for (const auto give_up = os::Clock::now() + kWhileTrafficWaits.in_all;;) {
    std::atomic<bool> draining = false;
    engines.RunOnAll([&](size_t, engine::Loop& loop) {
      loop.SuspendRc(true);
      if (loop.rc_draining()) draining = true;
    });
    if (!draining) break;
    if (os::Clock::now() > give_up)
      return absl::UnavailableError("the RC links did not close in time; try again");
    std::this_thread::sleep_for(200us);
  }
  engines.RunOnAll(
      [&](size_t index, engine::Loop&) { engines[index].SetPace(Pace::kCommandsOnly); });
  // A datagram between two engines is published, copied and then completed.
  for (int round = 0; round < 2 && engines.size() > 1; ++round)
    engines.RunOnAll([](size_t, engine::Loop& loop) { loop.Settle(); });
  return absl::OkStatus();
}

absl::Status Predecessor::HandOverTraffic(Channel& channel) {
  engine::EngineGroup& engines = parts_.state.resources.engines();
  const absl::Cleanup carry_on = [&] {
    engines.PostToAll([](engine::Loop& loop) { loop.SuspendRc(false); });
    for (size_t index = 0; index < engines.size(); ++index) engines[index].SetPace(Pace::kRunning);
  };
  RDMAD_RETURN_IF_ERROR(StopEngines());
  std::vector<os::Snapshot> snapshots(engines.size());
  engines.RunOnAll([&](size_t index, engine::Loop& loop) {
    loop.Settle();
    snapshots[index].Section(true, [&] { loop.Carry(snapshots[index], {}); });
    engines[index].SetPace(Pace::kStill);
  });
  for (const os::Snapshot& snapshot : snapshots)
    RDMAD_RETURN_IF_ERROR(channel.Send(Step::kTraffic, snapshot));
  RDMAD_RETURN_IF_ERROR(channel.Await(Step::kReady, kWhileTrafficWaits).status());

  for (size_t index = 0; index < engines.size(); ++index) engines[index].still_loop().LetGo();
  const int lock = parts_.lock.get();
  absl::Status sent = channel.Send(Step::kGo, {}, {&lock, 1});
  if (sent.ok()) End();
  engines.PostToAll([](engine::Loop& loop) { loop.ResetDatagramPairs(); });
  return sent;
}

// No destructor may run: each would end something that now belongs to the successor.
void Predecessor::End() {
  sd_notifyf(0, "MAINPID=%d", successor_);
  spdlog::info("pid {} has taken over", successor_);
  parts_.launcher.OnOutcome(successor_, absl::OkStatus());
  parts_.gate.AwaitUpgrades(500ms);
  std::_Exit(0);
}

}  // namespace rdmad::handover
