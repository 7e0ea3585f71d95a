#pragma once

#include <sys/mman.h>

#include <memory>

#include "common/os/wakeups.h"
#include "common/rings/direct_ring.h"
#include "sdk/core/progress_thread.h"
#include "sdk/core/session.h"

namespace rdmad::core {

// What either end of a direct ring has from the daemon.
struct DirectEnd {
  // Its memory is null if this process cannot take it.
  static DirectEnd Of(Reply& reply) {
    if (reply.error || reply.CheckDescriptors(2)) return {};
    constexpr size_t kBytes = rings::kDirectOffsets.back();
    // In steps, or after mlockall() the kernel would fill in the whole sparse file.
    void* memory = mmap(nullptr, kBytes, PROT_NONE, MAP_SHARED, reply.descriptors[0].get(), 0);
    if (memory == MAP_FAILED) return {};
    // Unmapping much memory takes too long for the endpoint's lock.
    const auto unmap_later = [](std::byte* mapped) {
      ProgressThread::Get().Schedule({}, [mapped] { munmap(mapped, kBytes); });
    };
    DirectEnd end{{static_cast<std::byte*>(memory), unmap_later}, std::move(reply.descriptors[1])};
    const bool usable = munlock(memory, kBytes) == 0 &&
                        madvise(memory, kBytes, MADV_DONTDUMP) == 0 &&
                        mprotect(memory, kBytes, PROT_READ | PROT_WRITE) == 0;
    return usable ? std::move(end) : DirectEnd();
  }

  rings::DirectRing& ring() const { return *reinterpret_cast<rings::DirectRing*>(memory.get()); }
  std::byte* zone(uint32_t number) const { return memory.get() + rings::kDirectOffsets[number]; }
  void WakeOther(rings::WakeRequest& request) const {
    if (request.Take()) os::SendWakeup(wake_socket.get());
  }

  std::shared_ptr<std::byte> memory;
  os::Descriptor wake_socket;
};

}  // namespace rdmad::core
