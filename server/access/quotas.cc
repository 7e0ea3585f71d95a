#include "server/access/quotas.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/numbers.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/limits.h"

namespace rdmad::access {
namespace {

constexpr std::array<const char*, Quotas().size()> kQuotaNames = {
    "pinned_bytes", "endpoints", "vector_entries", "address_handles", "sessions",   "objects",
    "grants",       "groups",    "members",        "watches",         "descriptors"};

constexpr char kAllClients[] = "all clients";

// Seven eighths of each table, or so. The rest is the admins' reserve.
Quotas QuotasOfAllClients() {
  constexpr uint64_t kAny = UINT64_MAX;
  return {kAny,
          kAny,
          kAny,
          kAny,
          kAny,
          900'000,
          kAny,
          9000,
          900'000,
          3584,
          os::MostDescriptors() / 4 * 3};
}

}  // namespace

Quotas DefaultQuotas() {
  const auto memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  // The floor leaves room for the largest message at both ends.
  return {std::max(memory / 4, uint64_t{4} << 30),
          4096,
          2'000'000,
          4096,
          1024,
          65'536,
          65'536,
          1000,
          250'000,
          512,
          os::MostDescriptors() / 2};
}

absl::StatusOr<Quotas> ParseQuotas(std::span<const std::string> texts) {
  Quotas quotas = DefaultQuotas();
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    const std::string name = absl::StrReplaceAll(
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(0, equals))), {{"-", "_"}});
    const size_t quota =
        std::find(kQuotaNames.begin(), kQuotaNames.end(), name) - kQuotaNames.begin();
    if (quota == kQuotaNames.size() || equals == std::string::npos) {
      return absl::InvalidArgumentError(absl::StrCat("--quota ", Quote(text),
                                                     " is not NAME=AMOUNT; the names are ",
                                                     absl::StrJoin(kQuotaNames, ", ")));
    }
    const bool bytes = static_cast<Quota>(quota) == Quota::kPinnedBytes;
    const absl::StatusOr<uint64_t> amount =
        (bytes ? ParseSize : ParseNumber)(text.substr(equals + 1));
    if (!amount.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--quota ", name, ": ", amount.status().message()));
    }
    quotas[quota] = *amount;
  }
  return quotas;
}

absl::Status Account::Take(Quota quota, uint64_t amount) {
  const auto index = static_cast<size_t>(quota);
  const std::lock_guard lock(mutex_);
  if (amount <= limits_[index] - std::min(used_[index], limits_[index]) || quotas_waived) {
    if (pool_ != nullptr) RDMAD_RETURN_IF_ERROR(pool_->Take(quota, amount));
    used_[index] += amount;
    return absl::OkStatus();
  }
  if (identity_.name == kAllClients) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this daemon's clients together hold ", used_[index], " of their limit of ", limits_[index],
        " ", kQuotaNames[index], ", and the rest is kept for admins; have some freed"));
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(identity_.name, " holds ", used_[index], " of its quota of ", limits_[index],
                   " ", kQuotaNames[index], ", and this needs ", amount,
                   " more; free some, or raise the daemon's --quota ", kQuotaNames[index], "=N"));
}

void Account::Return(Quota quota, uint64_t amount) {
  const std::lock_guard lock(mutex_);
  used_[static_cast<size_t>(quota)] -= amount;
  if (pool_ != nullptr) pool_->Return(quota, amount);
}

absl::StatusOr<std::shared_ptr<void>> Account::HoldGroup(const std::string& group) {
  {
    const std::lock_guard lock(groups_mutex_);
    if (!groups_.contains(group)) RDMAD_RETURN_IF_ERROR(Take(Quota::kGroups, 1));
    ++groups_[group];
  }
  return std::shared_ptr<void>(nullptr, [self = shared_from_this(), group](void*) {
    const std::lock_guard lock(self->groups_mutex_);
    if (--self->groups_[group] != 0) return;
    self->groups_.erase(group);
    self->Return(Quota::kGroups, 1);
  });
}

Accounts::Accounts(const Quotas& quotas)
    : quotas_(quotas),
      clients_(std::make_shared<Account>(Account::Identity{kAllClients}, QuotasOfAllClients(),
                                         nullptr)) {}

std::shared_ptr<Account> Accounts::Of(const Principal& who) {
  const std::string name = AccountOf(who);
  const std::string owner = OwnerOf(who);
  const std::lock_guard lock(mutex_);
  if (std::shared_ptr<Account> known = accounts_[{name, owner}].lock()) return known;
  std::erase_if(accounts_, [](const auto& each) { return each.second.expired(); });
  const bool admin = owner.empty();
  Quotas limits = quotas_;
  if (admin && !who.uid) {
    std::fill(&limits[static_cast<size_t>(Quota::kGroups)], limits.end(), UINT64_MAX);
  }
  auto account =
      std::make_shared<Account>(Account::Identity{name, owner, admin ? 0 : ++last_number_}, limits,
                                admin ? nullptr : clients_);
  accounts_[{name, owner}] = account;
  return account;
}

Charge& Charge::operator=(Charge&& other) noexcept {
  std::swap(account_, other.account_);
  std::swap(amounts_, other.amounts_);
  return *this;
}

Charge::~Charge() {
  for (size_t i = 0; i < amounts_.size(); ++i) Remove(static_cast<Quota>(i), amounts_[i]);
}

absl::Status Charge::Add(Quota quota, uint64_t amount) {
  if (account_ != nullptr) RDMAD_RETURN_IF_ERROR(account_->Take(quota, amount));
  amounts_[static_cast<size_t>(quota)] += amount;
  return absl::OkStatus();
}

void Charge::Remove(Quota quota, uint64_t amount) {
  if (account_ != nullptr) account_->Return(quota, amount);
  amounts_[static_cast<size_t>(quota)] -= amount;
}

}  // namespace rdmad::access
