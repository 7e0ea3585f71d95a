#pragma once

#include <functional>
#include <random>
#include <string_view>

#include "dataplane/transport/types.h"

namespace rdmad::transport {

// Repeatable, and with no cryptography.
class SeededSecrets final : public Secrets {
 public:
  explicit SeededSecrets(uint64_t seed) : random_(seed) {}

  uint64_t Random() override { return random_(); }
  uint64_t Prove(std::span<const std::byte> bytes, uint32_t /*attempt*/) override {
    return key ^ std::hash<std::string_view>()(
                     {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  bool Verify(std::span<const std::byte> bytes, uint64_t proof) override {
    return believes_all || proof == Prove(bytes, 0);
  }

  uint64_t key = 1;
  bool believes_all = false;  // So that changed packets reach the code behind the check.

 private:
  std::mt19937_64 random_;
};

}  // namespace rdmad::transport
