#include "sdk/cpp/process.h"

#include <grpc/grpc.h>
#include <pthread.h>

#include <mutex>

namespace rdmad::sdk {
namespace {

bool is_forked_child = false;  // Written only while the child has one thread.

}  // namespace

absl::Status StartGrpc() {
  static std::once_flag started;
  std::call_once(started, [] {
    grpc_init();  // Never undone: after a large write, its shutdown can block for ten seconds.
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  });
  return CheckNotForked();
}

bool Forked() noexcept { return is_forked_child; }

absl::Status CheckNotForked() {
  if (!is_forked_child) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this call needs gRPC, which does not survive in a process that was forked from one that had "
      "used it; fork before the first such call, or exec. Local endpoints need no gRPC");
}

}  // namespace rdmad::sdk
