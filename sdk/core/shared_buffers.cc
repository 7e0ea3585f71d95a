#include "sdk/core/shared_buffers.h"

#include "sdk/core/progress_thread.h"

namespace rdmad::core {

Error SharedBuffers::Add(const Reply& reply, const std::weak_ptr<Session>& session,
                         std::shared_ptr<std::byte>& memory) {
  if (reply.error) return reply.error;
  const auto free_region = [session, handle = reply.head.handle] {
    if (const std::shared_ptr<Session> alive = session.lock())
      alive->Request({.kind = rings::AttachKind::kFree, .handle = handle});
  };
  Mapping mapping;
  if (Error error = reply.Map(0, reply.head.bytes, mapping)) {
    free_region();
    return error;
  }
  const auto release = [free_region, unmap = mapping.get_deleter(),
                        lineage = Lineage()](std::byte* mapped) {
    if (lineage.inherited()) return unmap(mapped);
    // The last holder may have the endpoint's lock, and unmapping takes too long for that.
    ProgressThread::Get().Schedule({}, [=] {
      unmap(mapped);
      free_region();
    });
  };
  memory = {mapping.release(), release};
  std::erase_if(regions_, [](const auto& each) { return each.second.memory.expired(); });
  regions_[reinterpret_cast<uintptr_t>(memory.get())] = {memory, reply.head.handle,
                                                         reply.head.bytes};
  return {};
}

bool SharedBuffers::Lend(const void* data, size_t size, Buffer& buffer) const {
  const auto after = regions_.upper_bound(reinterpret_cast<uintptr_t>(data));
  if (after == regions_.begin()) return false;
  const auto& [start, region] = *std::prev(after);
  const size_t offset = reinterpret_cast<uintptr_t>(data) - start;
  std::shared_ptr<std::byte> memory = region.memory.lock();
  if (memory == nullptr || offset + size > region.bytes) return false;
  buffer = Buffer::View(std::move(memory), region.handle, offset, size);
  return true;
}

}  // namespace rdmad::core
