#pragma once

#include <atomic>
#include <cstdlib>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "dataplane/device/device.h"
#include "dataplane/device/verbs/handles.h"

namespace rdmad::device::verbs {

class Adapter;

// Something made on an adapter. It outlives the libibverbs objects inside it, which go when the
// adapter is released.
class Part {
 public:
  virtual ~Part() = default;

 protected:
  explicit Part(Adapter& adapter) : adapter_(adapter) {}

  // The destructor of each final class calls this.
  void Leave();

  Adapter& adapter_;

 private:
  friend class Adapter;

  virtual absl::Status Make(ibv_context& context) = 0;
  virtual void Drop() = 0;
  virtual bool is_remade_at_reopening() const { return true; }

  std::optional<std::list<Part*>::iterator> place_;
};

// An open context and all its parts, which can be closed and opened again under their users. The
// three steps are those of Device. Any thread.
class Adapter {
 public:
  Adapter(Owned<ibv_context> context, const Options& options);

  const std::string& name() const { return name_; }
  const Options& options() const { return options_; }
  // What queue pairs get from their next reset on.
  uint16_t pkey_index() const { return pkey_index_; }
  void set_pkey_index(uint16_t index) { pkey_index_ = index; }

  // While it is true, an engine must not look inside any part. Pairs with Reopen.
  bool away() const noexcept { return away_.load(std::memory_order_acquire); }
  // Runs a slow call, during which nothing is released; or fails if the adapter is away.
  absl::Status With(absl::FunctionRef<absl::Status(ibv_context&)> call);

  template <typename Kind>
  absl::StatusOr<std::unique_ptr<Kind>> Add(std::unique_ptr<Kind> part) {
    if (absl::Status status = Admit(*part); !status.ok()) return status;
    return part;
  }

  // Something in it has broken for good, so it must be opened again.
  void MarkBroken() noexcept { broken_.store(true, std::memory_order_relaxed); }
  bool broken() const noexcept { return broken_.load(std::memory_order_relaxed); }

  void Suspend() { away_.store(true); }
  void Release();
  absl::Status Reopen(Owned<ibv_context> context);

  // A region's key outlives its registration, so it is a place in this table of the device's keys.
  absl::StatusOr<uint32_t> TakeKey();
  void ReturnKey(uint32_t key);
  uint32_t& DeviceKey(uint32_t key) noexcept { return device_keys_.get()[key % kMaxKeys]; }

 private:
  friend class Part;
  static constexpr uint32_t kMaxKeys = 1 << 21;

  absl::Status Admit(Part& part);
  void DropAll();

  const std::string name_;
  const Options options_;
  std::atomic<uint16_t> pkey_index_ = 0;
  std::atomic<bool> away_ = false;
  std::atomic<bool> broken_ = false;
  std::shared_mutex opening_;
  Owned<ibv_context> context_;
  std::mutex tables_;
  std::list<Part*> parts_;  // Each after those that it was made from.
  std::vector<uint32_t> free_keys_;
  uint32_t next_key_ = 1;
  // It never moves, as engines read it; and takes no memory where it has not been written.
  const std::unique_ptr<uint32_t, decltype(&std::free)> device_keys_{
      static_cast<uint32_t*>(std::calloc(kMaxKeys, sizeof(uint32_t))), std::free};
};

}  // namespace rdmad::device::verbs
