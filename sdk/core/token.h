#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <span>

#include "common/rings/transfers.h"
#include "rdmad/rdmad.h"

namespace rdmad::core {

// What an rdmad_token holds, little-endian. Applications pass tokens around, so they are untrusted.
struct Token {
  // Unset if the bytes are no token, or have been damaged.
  static std::optional<Token> Parse(std::span<const std::byte> bytes) {
    Token token;
    if (bytes.size() != sizeof token) return std::nullopt;
    std::memcpy(static_cast<void*>(&token), bytes.data(), sizeof token);
    if (token.checksum != token.Sum() || token.incarnation == 0) return std::nullopt;
    return token;
  }

  rdmad_token Bytes() const { return std::bit_cast<rdmad_token>(Token{incarnation, key, Sum()}); }

  // It only tells damage from a grant that has gone. The secret is what guards the memory.
  uint64_t Sum() const {
    uint64_t sum = 1;
    for (const uint64_t word : {incarnation, key.generation, key.secret, key.expires_at})
      sum = std::rotl((sum ^ word) * 0x9e3779b97f4a7c15, 29);
    return sum;
  }

  uint64_t incarnation = 0;
  rings::GrantKey key;
  uint64_t checksum = 0;
};

}  // namespace rdmad::core
