#include "common/os/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/os/errors.h"

namespace rdmad::os {

absl::StatusOr<Mapping> Mapping::Create(const Descriptor& file, size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) return LastError(absl::StrCat("cannot map ", bytes, " bytes"));
  return Mapping({static_cast<std::byte*>(address), bytes});
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

absl::StatusOr<SharedMemory> SharedMemory::Create(const char* label, size_t bytes,
                                                  size_t mapped_bytes) {
  Descriptor file(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return LastError(absl::StrCat("cannot make ", bytes, " bytes of shared memory"));
  }
  RDMAD_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Create(file, std::min(bytes, mapped_bytes)));
  return SharedMemory{std::move(file), std::move(mapping)};
}

absl::StatusOr<SharedMemory> SharedMemory::Adopt(Descriptor file, size_t max_bytes) {
  const auto refuse = [](const std::string& reason) {
    return absl::InvalidArgumentError("cannot adopt that file: " + reason);
  };
  // The seals come first: any other call on a file of the client's own FUSE mount could hang.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0) return refuse("it is no memfd; make one with memfd_create and MFD_ALLOW_SEALING");
  if ((seals & F_SEAL_SHRINK) == 0) {
    return refuse(
        "it could still shrink; make it with MFD_ALLOW_SEALING, and add F_SEAL_SHRINK once it has "
        "its size");
  }
  if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0 ||
      (fcntl(file.get(), F_GETFL) & O_ACCMODE) != O_RDWR) {
    return refuse("it is read-only; leave it writable, and share it only for reading");
  }
  struct statfs system {};
  struct stat status {};
  if (fstatfs(file.get(), &system) != 0 || fstat(file.get(), &status) != 0)
    return LastError("cannot examine the memfd");
  if (system.f_type != TMPFS_MAGIC)
    return refuse("its huge pages could run out under the daemon; make it without MFD_HUGETLB");
  if (status.st_size == 0 || std::cmp_greater(status.st_size, max_bytes))
    return refuse(absl::StrCat("it has ", status.st_size, " bytes; give it 1 to ", max_bytes));
  RDMAD_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Create(file, status.st_size));
  return SharedMemory{std::move(file), std::move(mapping)};
}

void PlaceForDevice(std::span<std::byte> memory, int numa_node) {
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  constexpr int kMaxNodes = 1024;
  if (numa_node < 0 || numa_node >= kMaxNodes) return;
  std::array<uint64_t, kMaxNodes / 64> nodes{};
  nodes[numa_node / 64] = uint64_t{1} << numa_node % 64;
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, nodes.data(), kMaxNodes + 1, 0);
}

}  // namespace rdmad::os
