#include "server/rc/keyring.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "server/runtime/random.h"

namespace rdmad::resources {
namespace {

constexpr size_t kSecretBytes = 32;
constexpr size_t kMostSecrets = 4;
constexpr uint32_t kAttemptsPerOlderSecret = 4;

using Digest = std::array<uint64_t, SHA256_DIGEST_LENGTH / sizeof(uint64_t)>;

// 64 bits are enough, since a guess can be tested only by sending a packet.
uint64_t ProofOf(const std::string& secret, std::span<const std::byte> bytes) {
  Digest digest{};
  if (HMAC(EVP_sha256(), secret.data(), secret.size(),
           reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
           reinterpret_cast<uint8_t*>(digest.data()), nullptr) == nullptr) {
    runtime::FillRandomly(digest.data(), sizeof digest);  // So that a failure proves nothing.
  }
  return digest[0];
}

}  // namespace

std::string Keyring::NewSecret() {
  std::string secret(kSecretBytes, '\0');
  runtime::FillRandomly(secret.data(), secret.size());
  return secret;
}

void Keyring::Adopt(const std::string& secret) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(adopted_, true)) secrets_.clear();
  std::erase(secrets_, secret);
  secrets_.push_front(secret);
  if (secrets_.size() > kMostSecrets) secrets_.pop_back();
}

uint64_t Keyring::Random() {
  uint64_t number = 0;
  runtime::FillRandomly(&number, sizeof number);
  return number;
}

uint64_t Keyring::Prove(std::span<const std::byte> bytes, uint32_t attempt) {
  const std::lock_guard lock(mutex_);
  const bool older = secrets_.size() > 1 && (attempt + 1) % kAttemptsPerOlderSecret == 0;
  return ProofOf(
      secrets_[older ? 1 + attempt / kAttemptsPerOlderSecret % (secrets_.size() - 1) : 0], bytes);
}

bool Keyring::Verify(std::span<const std::byte> bytes, uint64_t proof) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      secrets_, [&](const std::string& secret) { return ProofOf(secret, bytes) == proof; });
}

uint64_t TagOf(const std::string& text) {
  Digest digest{};
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return digest[0];
}

}  // namespace rdmad::resources
