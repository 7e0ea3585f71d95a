#include "dataplane/device/verbs/adapter.h"

#include "dataplane/device/verbs/port_state.h"

namespace rdmad::device::verbs {

void Part::Leave() {
  const std::shared_lock open(adapter_.opening_);
  Drop();
  const std::lock_guard lock(adapter_.tables_);
  if (place_) adapter_.parts_.erase(*place_);
}

Adapter::Adapter(Owned<ibv_context> context, const Options& options)
    : name_(ibv_get_device_name(context->device)),
      options_(options),
      context_(std::move(context)) {}

absl::Status Adapter::With(absl::FunctionRef<absl::Status(ibv_context&)> call) {
  const std::shared_lock open(opening_);
  return away() ? RemovedError(name_) : call(*context_);
}

absl::Status Adapter::Admit(Part& part) {
  return With([&](ibv_context& context) {
    absl::Status status = part.Make(context);
    if (!status.ok()) {
      part.Drop();
      return status;
    }
    const std::lock_guard lock(tables_);
    part.place_ = parts_.insert(parts_.end(), &part);
    return status;
  });
}

void Adapter::Release() {
  const std::lock_guard closed(opening_);
  DropAll();
}

void Adapter::DropAll() {
  for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) (*part)->Drop();
  context_ = nullptr;
}

absl::Status Adapter::Reopen(Owned<ibv_context> context) {
  const std::lock_guard closed(opening_);
  context_ = std::move(context);
  for (Part* part : parts_) {
    if (!part->is_remade_at_reopening()) continue;
    if (absl::Status status = part->Make(*context_); !status.ok()) {
      DropAll();
      return status;
    }
  }
  broken_.store(false, std::memory_order_relaxed);
  away_.store(false, std::memory_order_release);
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Adapter::TakeKey() {
  const std::lock_guard lock(tables_);
  if (free_keys_.empty()) {
    if (next_key_ != kMaxKeys) return next_key_++;
    return absl::ResourceExhaustedError(name_ + " has no more keys; delete some memory regions");
  }
  const uint32_t key = free_keys_.back();
  free_keys_.pop_back();
  return key;
}

void Adapter::ReturnKey(uint32_t key) {
  const std::lock_guard lock(tables_);
  free_keys_.push_back(key);
}

}  // namespace rdmad::device::verbs
