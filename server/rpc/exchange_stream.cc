#include "server/rpc/exchange_stream.h"

#include <grpc/grpc.h>
#include <sys/eventfd.h>

#include <string>
#include <utility>

namespace rdmad::rpc {

ExchangeStream::ExchangeStream(grpc::ServerContext& context, Grpc& grpc, int event)
    : context_(context),
      grpc_(grpc),
      event_(event),
      reader_(&ExchangeStream::ReadRequests, this),
      writer_(&ExchangeStream::WriteResponses, this) {}

std::deque<v1::ExchangeRequest> ExchangeStream::TakeRequests() {
  const std::lock_guard lock(mutex_);
  requests_.bytes = 0;
  requests_.changed.notify_one();
  return std::exchange(requests_.messages, {});
}

bool ExchangeStream::Ended() {
  const std::lock_guard lock(mutex_);
  return ended_ && requests_.messages.empty();
}

bool ExchangeStream::Listening() {
  const std::lock_guard lock(mutex_);
  return !ended_ && !requests_.Full();
}

bool ExchangeStream::HasRoom() {
  const std::lock_guard lock(mutex_);
  return !responses_.Full();
}

void ExchangeStream::Write(v1::ExchangeResponse response) {
  const std::lock_guard lock(mutex_);
  responses_.bytes += response.piece().data().size();
  responses_.messages.push_back(std::move(response));
  responses_.changed.notify_one();
}

void ExchangeStream::Finish(const absl::Status& status) {
  {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
  }
  requests_.changed.notify_one();
  responses_.changed.notify_one();
  if (!status.ok()) {
    // Only a cancellation ends a blocked read or write, and TryCancel would hide the cause.
    grpc_call_cancel_with_status(context_.c_call(), static_cast<grpc_status_code>(status.code()),
                                 std::string(status.message()).c_str(), nullptr);
  }
  reader_.join();
  writer_.join();
}

void ExchangeStream::ReadRequests() {
  for (bool open = true; open;) {
    v1::ExchangeRequest request;
    open = grpc_.Read(&request);
    std::unique_lock lock(mutex_);
    ended_ = !open;
    if (open) {
      requests_.bytes += request.ByteSizeLong();
      requests_.messages.push_back(std::move(request));
    }
    eventfd_write(event_, 1);
    requests_.changed.wait(lock, [&] { return !open || finishing_ || !requests_.Full(); });
    if (finishing_) return;
  }
}

void ExchangeStream::WriteResponses() {
  while (true) {
    std::unique_lock lock(mutex_);
    responses_.changed.wait(lock, [this] { return finishing_ || !responses_.messages.empty(); });
    if (responses_.messages.empty()) return;
    if (responses_.Full()) eventfd_write(event_, 1);
    const v1::ExchangeResponse response = std::move(responses_.messages.front());
    responses_.messages.pop_front();
    responses_.bytes -= response.piece().data().size();
    lock.unlock();
    if (!grpc_.Write(response)) return;
  }
}

}  // namespace rdmad::rpc
