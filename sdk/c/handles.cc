#include "sdk/c/handles.h"

#include <array>
#include <optional>
#include <thread>

#include "sdk/c/error.h"

namespace rdmad::c {

// It needs no constructor or destructor, so that slots which are never used take no memory.
struct alignas(64) HandleSlot {
  struct Contents {
    std::shared_ptr<core::Endpoint> endpoint;
    int64_t linger_ns;
    core::Lineage lineage;
    std::atomic<bool> free_when_finished = false;
  };

  std::atomic<uintptr_t> handle;  // 0 unless it is live.
  std::atomic<uint32_t> users;
  std::atomic<bool> taken;
  uintptr_t generation;
  Contents* contents;
};

namespace {

constexpr int kSlotBits = 16;

constinit std::array<HandleSlot, 1 << kSlotBits> slots{};

HandleSlot& SlotOf(const rdmad_endpoint* handle) {
  return slots[reinterpret_cast<uintptr_t>(handle) % slots.size()];
}

}  // namespace

rdmad_endpoint* NewHandle(const std::shared_ptr<core::Endpoint>& endpoint, int64_t linger_ns) {
  for (HandleSlot& slot : slots) {
    if (slot.taken || slot.taken.exchange(true)) continue;
    slot.contents = new HandleSlot::Contents{endpoint, linger_ns};
    const uintptr_t handle = ++slot.generation << kSlotBits | (&slot - slots.data());
    slot.handle = handle;
    return reinterpret_cast<rdmad_endpoint*>(handle);
  }
  return nullptr;
}

void FreeHandle(rdmad_endpoint* handle) {
  HandleSlot& slot = SlotOf(handle);
  {
    const Held held(handle);
    // All seq_cst, as in Held: a call sees that the handle has gone, or we see the call.
    if (!held || slot.handle.exchange(0) == 0) return;
    held.endpoint().Free();  // It ends every wait.
  }
  while (slot.users != 0) std::this_thread::yield();
  delete slot.contents;
  slot.taken = false;
}

Held::Held(rdmad_endpoint* handle) noexcept {
  if (handle == nullptr) {
    status_ = RDMAD_INVALID_ARGUMENT;
    return;
  }
  slot_ = &SlotOf(handle);
  ++slot_->users;
  if (slot_->handle != reinterpret_cast<uintptr_t>(handle)) {
    status_ = RDMAD_CLOSED;
  } else if (slot_->contents->lineage.inherited()) {
    status_ = RDMAD_FORKED;
  }
}

Held::~Held() {
  if (slot_ != nullptr) --slot_->users;
}

int Held::Fail() const {
  if (status_ == RDMAD_INVALID_ARGUMENT) return c::Fail(status_, "the endpoint is null; open one");
  return c::Fail(status_ == RDMAD_FORKED ? core::ForkedError() : core::ClosedError());
}

core::Endpoint& Held::endpoint() const { return *slot_->contents->endpoint; }

int64_t Held::linger_ns() const { return slot_->contents->linger_ns; }

std::atomic<bool>& Held::free_when_finished() const { return slot_->contents->free_when_finished; }

}  // namespace rdmad::c
