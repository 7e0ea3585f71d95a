// What makes a C++ class one of libfabric's objects.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <atomic>
#include <utility>

#include "sdk/core/lineage.h"

namespace rdmad::libfabric {

// For a slot of a table of operations. Most of libfabric's calls do not check for a null one.
inline constexpr struct Unsupported {
  template <typename Result, typename... Arguments>
  using Function = Result (*)(Arguments...);

  template <typename Result, typename... Arguments>
  // NOLINTNEXTLINE(google-explicit-constructor): it takes the type of its slot.
  constexpr operator Function<Result, Arguments...>() const {
    return [](Arguments...) -> Result { return -FI_ENOSYS; };
  }
} kUnsupported;

// For a slot that calls a member function of the object which is its first argument.
template <typename Self, auto Member>
struct Slot {
  template <typename Result, typename Fid, typename... Arguments>
  // NOLINTNEXTLINE(google-explicit-constructor): it takes the type of its slot.
  constexpr operator Unsupported::Function<Result, Fid*, Arguments...>() const {
    return [](Fid* self, Arguments... arguments) -> Result {
      return (Self::Of(self).*Member)(arguments...);
    };
  }
};

// `Fid` is a structure such as fid_cq. The application holds the object until fi_close deletes it.
template <typename Self, typename Fid>
class Object : public Fid {
 public:
  // While it has one, fi_close gives FI_EBUSY.
  class Use {
   public:
    Use() = default;
    explicit Use(Self& used) : used_(&used) { ++used.uses_; }
    Use(Use&& other) noexcept : used_(std::exchange(other.used_, nullptr)) {}
    Use& operator=(Use&& other) noexcept {
      std::swap(used_, other.used_);
      return *this;
    }
    ~Use() {
      if (used_ != nullptr) --used_->uses_;
    }

    explicit operator bool() const { return used_ != nullptr; }
    Self& operator*() const { return *used_; }
    Self* operator->() const { return used_; }

   private:
    Self* used_ = nullptr;
  };

  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  // `handle` points to its Fid, or to the fid at the start of that.
  static Self& Of(void* handle) { return static_cast<Self&>(*static_cast<Fid*>(handle)); }

  // After a fork it is the parent's, and its lock may be held by a thread that does not exist here.
  bool inherited() const { return lineage_.inherited(); }

 private:
  friend Self;

  template <auto Member>
  static constexpr Slot<Self, Member> kSlot{};

  Object(size_t kind, void* context) : Fid{} {
    static fi_ops operations{sizeof(fi_ops), Close,   BindIfAble,  ControlIfAble,
                             kUnsupported,   nullptr, kUnsupported};
    this->fid = {kind, context, &operations};
  }

  static int BindIfAble(fid_t handle, fid_t other, uint64_t flags) {
    if constexpr (requires { &Self::Bind; }) return Of(handle).Bind(other, flags);
    return -FI_ENOSYS;
  }
  static int ControlIfAble(fid_t handle, int command, void* argument) {
    if constexpr (requires { &Self::Control; }) return Of(handle).Control(command, argument);
    return -FI_ENOSYS;
  }
  static int Close(fid_t handle) {
    if (Of(handle).inherited()) return 0;
    if (Of(handle).uses_ != 0) return -FI_EBUSY;
    delete &Of(handle);
    return 0;
  }

  const core::Lineage lineage_;
  std::atomic<size_t> uses_ = 0;
};

}  // namespace rdmad::libfabric
