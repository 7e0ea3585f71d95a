// The state that a daemon hands to its successor. One function, called Carry, both saves and loads
// an object, so the two cannot drift apart.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace rdmad {

// Raise it with any change to what a Carry saves, or to a struct that one copies whole.
inline constexpr uint32_t kSnapshotVersion = 1;

// Plain structs are copied as they lie in memory, so both ends must run on one host.
class Archive {
 public:
  // One that saves.
  Archive() = default;
  // One that loads. After a failure it gives zeros.
  explicit Archive(std::span<const std::byte> saved) : loading_(true), rest_(saved) {}

  bool loading() const { return loading_; }
  bool ok() const { return problem_.empty(); }
  const std::string& problem() const { return problem_; }
  void Fail(std::string problem) {
    if (ok()) problem_ = std::move(problem);
    rest_ = {};
  }
  std::span<const std::byte> saved() const { return std::as_bytes(std::span(saved_)); }

  template <typename... Items>
  void operator()(Items&... items) {
    (One(items), ...);
  }
  // Saves `value`, or gives what was saved in its place.
  template <typename Item>
  Item Value(Item value) {
    One(value);
    return value;
  }
  // The same for the size of a list, whose items must each take a byte or more.
  size_t Count(size_t count) {
    count = Value(count);
    if (loading_ && count > rest_.size()) Fail(kDamaged);
    return ok() ? count : 0;
  }

  // A part that the loader can pass over. It also checks that both ends have agreed on the size of
  // every item there, in case kSnapshotVersion was not raised.
  template <typename Carry>
  void Section(bool wanted, Carry&& carry) {
    const size_t start = saved_.size();
    const size_t bytes = Count(0);
    if (loading_ && !wanted) {
      rest_ = rest_.subspan(bytes);
      return;
    }
    const uint64_t outer = std::exchange(shape_, 0);
    if (wanted) carry();
    if (const uint64_t shape = shape_; wanted && Value(shape) != shape) Fail(kDamaged);
    shape_ = outer;
    if (loading_) return;
    const size_t saved_bytes = saved_.size() - start - sizeof bytes;
    std::memcpy(&saved_[start], &saved_bytes, sizeof saved_bytes);
  }

  void Bytes(void* data, size_t size) {
    if (size == 0) return;
    if (!loading_) {
      saved_.append(static_cast<const char*>(data), size);
    } else if (size <= rest_.size()) {
      std::memcpy(data, rest_.data(), size);
      rest_ = rest_.subspan(size);
    } else {
      std::memset(data, 0, size);
      Fail(kDamaged);
    }
  }

  // An array of plain structs.
  template <typename Item>
  void Plain(std::span<Item> items) {
    static_assert(std::is_trivially_copyable_v<Item>);
    shape_ = shape_ * 31 + sizeof(Item);
    Bytes(items.data(), items.size_bytes());
  }

 private:
  static constexpr char kDamaged[] =
      "the snapshot does not have the layout that this release expects";

  template <typename Item>
  void One(Item& item) {
    if constexpr (requires { item.Carry(*this); }) {
      item.Carry(*this);
    } else if constexpr (requires { Carry(*this, item); }) {
      Carry(*this, item);
    } else if constexpr (std::is_trivially_copyable_v<Item>) {
      Plain(std::span(&item, 1));
    } else if constexpr (requires { item.has_value(); }) {
      if (Value(item.has_value())) One(loading_ ? item.emplace() : *item);
    } else if constexpr (requires { std::tuple_size<Item>::value; }) {
      std::apply([this](auto&... parts) { (*this)(parts...); }, item);
    } else if constexpr (requires { typename Item::key_type; }) {
      Keyed(item);
    } else {
      item.resize(Count(item.size()));
      if constexpr (requires { item.data(); } &&
                    std::is_trivially_copyable_v<typename Item::value_type>) {
        Plain(std::span(item));
      } else {
        for (auto& each : item) One(each);
      }
    }
  }

  // A map or a set. Loading adds to it.
  template <typename Container>
  void Keyed(Container& items) {
    using Key = typename Container::key_type;
    constexpr bool kMaps = requires { typename Container::mapped_type; };
    size_t count = Count(items.size());
    for (; loading_ && count != 0; --count) {
      if constexpr (kMaps) {
        One(items.try_emplace(items.end(), Value(Key()))->second);
      } else {
        items.insert(items.end(), Value(Key()));
      }
    }
    if (loading_) return;
    for (auto& each : items) {
      if constexpr (kMaps) {
        (*this)(const_cast<Key&>(each.first), each.second);
      } else {
        One(const_cast<Key&>(each));
      }
    }
  }

  bool loading_ = false;
  std::string saved_;
  std::span<const std::byte> rest_;
  uint64_t shape_ = 0;
  std::string problem_;
};

// For a pointer that the predecessor saved, into memory that was at `former_base` there.
template <typename Byte>
void Rebase(Byte*& pointer, uintptr_t former_base, std::byte* base) {
  if (pointer != nullptr) pointer = base + (reinterpret_cast<uintptr_t>(pointer) - former_base);
}

}  // namespace rdmad
