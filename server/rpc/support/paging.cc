#include "server/rpc/support/paging.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::rpc {

size_t PageSize(uint32_t requested) {
  constexpr size_t kDefaultPageSize = 100;
  return requested == 0 ? kDefaultPageSize : std::min<size_t>(requested, kMaxPageSize);
}

absl::Status CheckBatchSize(size_t items) {
  if (items <= kMaxBatchSize) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "a batch of ", items, " items is too large; send at most ", kMaxBatchSize, " in each call"));
}

absl::StatusOr<uint64_t> PageStart(const std::string& token) {
  uint64_t after = 0;
  if (token.empty() || absl::SimpleAtoi(token, &after)) return after;
  return absl::InvalidArgumentError("page token " + Quote(token) +
                                    " is not from this list; pass next_page_token unchanged");
}

}  // namespace rdmad::rpc
