#include "common/os/mapping.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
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

void PlaceForDevice(std::span<std::byte> memory, int numa_node) {
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  constexpr int kMaxNodes = 1024;
  if (numa_node < 0 || numa_node >= kMaxNodes) return;
  std::array<uint64_t, kMaxNodes / 64> nodes{};
  nodes[numa_node / 64] = uint64_t{1} << numa_node % 64;
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, nodes.data(), kMaxNodes + 1, 0);
}

}  // namespace rdmad::os
