// What one uid or certificate may hold, over all its sessions.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace rdmad::resources {

enum class Quota : uint8_t {
  kPinnedBytes,
  kEndpoints,
  kVectorEntries,
  kAddressHandles,
  kSessions,
  kObjects,
};

// By Quota.
using Quotas = std::array<uint64_t, static_cast<size_t>(Quota::kObjects) + 1>;

Quotas DefaultQuotas();
// The defaults, changed by texts such as "pinned_bytes=8GiB".
absl::StatusOr<Quotas> ParseQuotas(std::span<const std::string> texts);

// Safe from any thread.
class Account {
 public:
  // `holder` is as in "uid 1000".
  Account(std::string holder, const Quotas& limits) : holder_(std::move(holder)), limits_(limits) {}

  absl::Status Take(Quota quota, uint64_t amount);
  void Return(Quota quota, uint64_t amount);

 private:
  const std::string holder_;
  const Quotas limits_;
  std::mutex mutex_;
  Quotas used_{};
};

// What one thing has taken from an account, until it is destroyed. One with no account is free.
class Charge {
 public:
  Charge() = default;
  explicit Charge(std::shared_ptr<Account> account) : account_(std::move(account)) {}
  Charge(Charge&& other) noexcept = default;
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  const std::shared_ptr<Account>& account() const { return account_; }
  absl::Status Add(Quota quota, uint64_t amount = 1);
  void Remove(Quota quota, uint64_t amount = 1);

 private:
  std::shared_ptr<Account> account_;
  Quotas amounts_{};
};

}  // namespace rdmad::resources
