#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace rdmad::core {

// Keeps alive a T that a shared_ptr owns. Only the first and the last pin take an atomic step,
// which a copy of the shared_ptr would take for every message. Use it under the endpoint's lock.
template <typename T>
class Pinned {
 public:
  // What T derives from.
  class Target : public std::enable_shared_from_this<T> {
    friend class Pinned;
    uint32_t pins_ = 0;
    std::shared_ptr<T> self_;
  };

  Pinned() = default;
  explicit Pinned(T& target) : target_(&target) {
    if (target.pins_++ == 0) target.self_ = target.shared_from_this();
  }
  Pinned(Pinned&& other) noexcept : target_(std::exchange(other.target_, nullptr)) {}
  Pinned& operator=(Pinned other) noexcept {
    std::swap(target_, other.target_);
    return *this;
  }
  ~Pinned() {
    if (target_ != nullptr && --target_->pins_ == 0) std::exchange(target_->self_, nullptr);
  }

  explicit operator bool() const { return target_ != nullptr; }
  T* get() const { return target_; }
  T* operator->() const { return target_; }

 private:
  T* target_ = nullptr;
};

}  // namespace rdmad::core
