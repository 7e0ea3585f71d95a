#include "dataplane/device/verbs/handles.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <fstream>

#include "absl/strings/str_cat.h"

namespace rdmad::device::verbs {
namespace {

// The kernel's own total, which it compares with the limit.
uint64_t PinnedKib() {
  std::ifstream status("/proc/self/status");
  uint64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> kib;
  }
  return kib;
}

}  // namespace

absl::Status PinningError(int error, const std::string& what, size_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const bool limited = (error == ENOMEM && limit.rlim_cur != RLIM_INFINITY) ||
                       (error == EPERM && limit.rlim_cur == 0);
  if (!limited) return absl::ErrnoToStatus(error, what);
  const std::string need = bytes != 0 ? absl::StrCat((bytes + 1023) / 1024, " KiB") : "more";
  return absl::ResourceExhaustedError(absl::StrCat(
      what, ": it needs ", need, " of locked memory, and the daemon holds ", PinnedKib(),
      " KiB of its memlock limit of ", limit.rlim_cur / 1024,
      " KiB; raise the daemon's limit with `ulimit -l unlimited`, LimitMEMLOCK=infinity under "
      "systemd, or `--ulimit memlock=-1` for a container"));
}

absl::Status MakeNonBlocking(int descriptor) {
  if (fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot make a verbs descriptor non-blocking");
}

absl::StatusOr<Owned<ibv_mr>> RegisterMemory(ibv_pd& pd, void* data, size_t bytes,
                                             bool relaxed_ordering) {
  // A device that lacks relaxed ordering ignores the flag.
  const unsigned access =
      IBV_ACCESS_LOCAL_WRITE | (relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
  auto [region, error] =
      Create(ibv_reg_mr_iova2, &pd, data, bytes, reinterpret_cast<uintptr_t>(data), access);
  if (error == 0) return std::move(region);
  return PinningError(
      error, absl::StrCat("cannot register memory with ", ibv_get_device_name(pd.context->device)),
      bytes);
}

}  // namespace rdmad::device::verbs
