#include "server/rpc/support/long_calls.h"

#include "absl/strings/str_cat.h"
#include "server/rpc/support/long_call.h"

namespace rdmad::rpc {

LongCalls::~LongCalls() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return calls_.empty() && deleting_ == 0; });
}

void LongCalls::WakeAll() {
  const std::lock_guard lock(mutex_);
  for (LongCall* call : calls_) call->Wake();
}

size_t LongCalls::size() {
  const std::lock_guard lock(mutex_);
  return calls_.size();
}

absl::Status LongCalls::Add(LongCall& call) {
  const std::lock_guard lock(mutex_);
  calls_.insert(&call);
  if (calls_.size() <= options_.limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the daemon serves ", options_.limit, " ", options_.refusal));
}

void LongCalls::Delete(LongCall& call) {
  const std::lock_guard lock(mutex_);
  calls_.erase(&call);
  ++deleting_;
  loop_.Post([this, &call] {
    delete &call;
    const std::lock_guard deleted(mutex_);
    --deleting_;
    emptied_.notify_all();
  });
}

}  // namespace rdmad::rpc
