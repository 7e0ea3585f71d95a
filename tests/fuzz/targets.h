#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

namespace rdmad::fuzz {

// Hands out a fuzzer's bytes, and zeros once they have run out.
class Input {
 public:
  explicit Input(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::span<const std::byte> Bytes(size_t most = SIZE_MAX) {
    const auto taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  std::string_view Text() {
    const auto bytes = Bytes();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  template <typename Value>
  Value Get() {
    Value value{};
    const auto bytes = Bytes(sizeof value);
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::byte*>(&value));
    return value;
  }

 private:
  std::span<const std::byte> rest_;
};

inline void Require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", otherwise);
  std::abort();
}

void FuzzRoce(Input input);
void FuzzTransport(Input input);
void FuzzRings(Input input);
void FuzzOneSided(Input input);
void FuzzTransferRequests(Input input);
void FuzzDirectRing(Input input);

}  // namespace rdmad::fuzz
