// What one uid or certificate may hold, over all its sessions.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/access/principal.h"

namespace rdmad::access {

enum class Quota : uint8_t {
  kPinnedBytes,
  kEndpoints,
  kVectorEntries,
  kAddressHandles,
  kSessions,
  kObjects,
  kGrants,
  // These stand for tables of the whole daemon, and do not bind admin.sock or admin certificates.
  kGroups,
  kMembers,
  kWatches,
  kDescriptors,
};

// By Quota.
using Quotas = std::array<uint64_t, static_cast<size_t>(Quota::kDescriptors) + 1>;

Quotas DefaultQuotas();
// The defaults, changed by texts such as "pinned_bytes=8GiB".
absl::StatusOr<Quotas> ParseQuotas(std::span<const std::string> texts);

// While a successor takes over what clients hold. A lower quota then refuses only what comes later.
inline std::atomic<bool> quotas_waived = false;

// Safe from any thread.
class Account : public std::enable_shared_from_this<Account> {
 public:
  struct Identity {
    std::string name;     // As in "uid 1000".
    std::string owner;    // As in "uid:1000"; empty for an admin.
    uint32_t number = 0;  // For the engines; 0 for an admin.
  };

  // All that it takes, it also takes from `pool`, if there is one.
  Account(Identity identity, const Quotas& limits, std::shared_ptr<Account> pool)
      : identity_(std::move(identity)), limits_(limits), pool_(std::move(pool)) {}

  const Identity& identity() const { return identity_; }
  absl::Status Take(Quota quota, uint64_t amount);
  void Return(Quota quota, uint64_t amount);
  // What is left of Quota::kGrants. The engines count those themselves, and take no lock.
  std::shared_ptr<std::atomic<int64_t>> spare_grants() {
    return {shared_from_this(), &spare_grants_};
  }
  // A group counts once, while any of its holds lasts.
  absl::StatusOr<std::shared_ptr<void>> HoldGroup(const std::string& group);

 private:
  const Identity identity_;
  const Quotas limits_;
  const std::shared_ptr<Account> pool_;
  std::mutex mutex_;
  Quotas used_{};
  std::atomic<int64_t> spare_grants_{static_cast<int64_t>(
      std::min<uint64_t>(limits_[static_cast<size_t>(Quota::kGrants)], INT64_MAX / 2))};
  std::mutex groups_mutex_;
  std::map<std::string, size_t> groups_;
};

// Gives each owner one account, for as long as anything uses it. Safe from any thread.
class Accounts {
 public:
  explicit Accounts(const Quotas& quotas);

  uint64_t quota(Quota which) const { return quotas_[static_cast<size_t>(which)]; }

  // A user's programs have every quota, even root's, so that they leave room for `rdmactl`.
  std::shared_ptr<Account> Of(const Principal& who);

 private:
  const Quotas quotas_;
  const std::shared_ptr<Account> clients_;  // All who are not admins, together.
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<Account>> accounts_;
  uint32_t last_number_ = 0;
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
  Account::Identity identity() const {
    return account_ != nullptr ? account_->identity() : Account::Identity();
  }
  absl::Status Add(Quota quota, uint64_t amount = 1);
  void Remove(Quota quota, uint64_t amount = 1);

 private:
  std::shared_ptr<Account> account_;
  Quotas amounts_{};
};

}  // namespace rdmad::access
