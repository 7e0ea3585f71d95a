#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "absl/debugging/failure_signal_handler.h"
#include "absl/synchronization/mutex.h"
#include "common/os/descriptor.h"
#include "common/os/limits.h"
#include "common/tls/connection.h"
#include "server/daemon.h"
#include "server/logging.h"

namespace {

// Call it before any thread starts, since threads inherit the signal mask.
rdmad::os::Descriptor CatchStopSignals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // Shared memory counts as a file.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigset_t blocked = signals;
  sigaddset(&blocked, SIGHUP);  // The Reloader waits for it.
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  return rdmad::os::Descriptor(signalfd(-1, &signals, SFD_CLOEXEC));
}

// Clients' messages and the TLS key have copies all over the heap, so a core dump gets no memory
// but the programs' headers. The stack of a crash goes to the log instead.
void KeepMemoryOutOfCoreDumps() {
  if (!(std::ofstream("/proc/self/coredump_filter") << "0x10" << std::flush))
    prctl(PR_SET_DUMPABLE, 0);
  absl::InstallFailureSignalHandler({.call_previous_handler = true});
  std::signal(SIGTERM, SIG_DFL);  // That is no crash.
}

}  // namespace

int main(int argc, char** argv) {
  rdmad::tls::KeepOpenSslAtExit();
  KeepMemoryOutOfCoreDumps();
  rdmad::server::StartLogging();
  const auto parsed = rdmad::server::ParseOptions(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;

  const auto& options = *std::get_if<rdmad::server::Options>(&parsed);
  if (options.check_only) {
    std::cout << "the configuration of node " << options.node
              << " is valid; group rules: " << options.groups.size()
              << ", objects: " << options.objects.size() << '\n';
    return 0;
  }

  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    rdmad::tls::RedirectGrpcLog([](const std::string& line) { spdlog::warn("{}", line); });
  }
  // Debian's Abseil otherwise keeps a graph of the order of all gRPC's locks, under one lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  rdmad::os::RaiseSoftLimits();
  const rdmad::os::Descriptor stop = CatchStopSignals();
  const absl::Status status = rdmad::server::RunDaemon(options, stop.get());
  if (status.ok()) return 0;
  rdmad::server::ReportFailure(std::string(status.message()));
  return 1;
}
