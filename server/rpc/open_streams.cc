#include "server/rpc/open_streams.h"

#include <grpc/grpc.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "server/endpoints/memberships.h"
#include "server/rpc/identify.h"

namespace rdmad::rpc {

absl::Status OpenStreams::Run(grpc::ServerContext& context, const access::Principal& caller,
                              absl::FunctionRef<absl::Status()> serve) {
  resources::Charge charge(accounts_ != nullptr ? endpoints::AccountIn(*accounts_, caller)
                                                : nullptr);
  RDMAD_RETURN_IF_ERROR(charge.Add(resources::Quota::kWatches));
  std::unique_lock lock(mutex_);
  if (open_ >= limit_) {
    return absl::ResourceExhaustedError(absl::StrCat("the daemon serves ", limit_, " ", what_));
  }
  ++open_;
  Stream stream{&context, &caller, caller.valid_until(), ++admitted_};
  if (caller.expires != absl::InfiniteFuture()) {
    expiring_[{stream.due, stream.number}] = &stream;
    if (!timer_.joinable()) {
      timer_ = std::jthread([this](const std::stop_token& stop) { EndExpired(stop); });
    }
    changed_.notify_one();
  }
  lock.unlock();
  absl::Status status = serve();
  lock.lock();
  --open_;
  expiring_.erase({stream.due, stream.number});
  return status;
}

void OpenStreams::CancelIf(absl::FunctionRef<bool(const access::Principal&)> chosen) {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, stream] : expiring_) {
    if (chosen(*stream->caller)) stream->context->TryCancel();
  }
}

void OpenStreams::EndExpired(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    absl::Duration nap = absl::Minutes(1);  // The clock may be set meanwhile.
    if (!expiring_.empty()) nap = std::min(nap, expiring_.begin()->first.first - absl::Now());
    if (nap > absl::ZeroDuration()) {
      const uint64_t seen = admitted_;
      changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(nap),
                        [&] { return admitted_ != seen; });
      continue;
    }
    Stream& stream = *expiring_.extract(expiring_.begin()).mapped();
    const absl::Status expired = CheckNotExpired(*stream.caller);
    if (expired.ok()) {
      stream.due = stream.caller->valid_until();
      expiring_[{stream.due, stream.number}] = &stream;
      continue;
    }
    // Only a cancellation ends a blocked read or write, and TryCancel would hide the cause.
    grpc_call_cancel_with_status(stream.context->c_call(), GRPC_STATUS_UNAUTHENTICATED,
                                 std::string(expired.message()).c_str(), nullptr);
  }
}

}  // namespace rdmad::rpc
