#include "dataplane/device/verbs/quirks.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace rdmad::device::verbs {

int RdmaCoreRelease(const std::string& library) {
  const std::vector<std::string> parts =
      absl::StrSplit(std::filesystem::path(library).filename().string(), '.');
  int release = 0;
  return parts.size() >= 6 && absl::SimpleAtoi(parts[4], &release) ? release : 0;
}

absl::Status CheckProvider(const std::string& name, uint32_t vendor, uint32_t part, int release) {
  constexpr uint32_t kBcm57608 = 0x1760;
  constexpr int kFirstToDriveIt = 52;
  if (vendor != kBroadcom || part != kBcm57608 || release == 0 || release >= kFirstToDriveIt)
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      name, " is a Broadcom 57608, whose doorbells the provider of rdma-core ", release,
      " cannot ring; install libibverbs and ibverbs-providers ", kFirstToDriveIt, " or later"));
}

absl::Status CheckProvider(const std::string& name, uint32_t vendor, uint32_t part) {
  // A provider that was installed by hand, such as Broadcom's own, has its own release.
  const auto is_vendors = [](dl_phdr_info* loaded, size_t, void*) {
    const std::string_view path = loaded->dlpi_name;
    return static_cast<int>(path.starts_with("/usr/local/") &&
                            path.find("libbnxt_re") != path.npos);
  };
  if (dl_iterate_phdr(is_vendors, nullptr) != 0) return absl::OkStatus();
  Dl_info library{.dli_fname = ""};
  dladdr(dlsym(RTLD_DEFAULT, "ibv_get_device_list"), &library);
  std::error_code error;
  return CheckProvider(name, vendor, part,
                       RdmaCoreRelease(std::filesystem::canonical(library.dli_fname, error)));
}

}  // namespace rdmad::device::verbs
