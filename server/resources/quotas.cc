#include "server/resources/quotas.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/numbers.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::resources {
namespace {

constexpr std::array<const char*, Quotas().size()> kQuotaNames = {
    "pinned_bytes", "endpoints", "vector_entries", "address_handles", "sessions", "objects"};

}  // namespace

Quotas DefaultQuotas() {
  const auto memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  // The floor leaves room for the largest message at both ends.
  return {std::max(memory / 4, uint64_t{4} << 30), 4096, 2'000'000, 4096, 1024, 65'536};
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
  if (amount <= limits_[index] - used_[index]) {
    used_[index] += amount;
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(holder_, " holds ", used_[index], " of its quota of ", limits_[index], " ",
                   kQuotaNames[index], ", and this needs ", amount,
                   " more; free some, or raise the daemon's --quota ", kQuotaNames[index], "=N"));
}

void Account::Return(Quota quota, uint64_t amount) {
  const std::lock_guard lock(mutex_);
  used_[static_cast<size_t>(quota)] -= amount;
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

}  // namespace rdmad::resources
