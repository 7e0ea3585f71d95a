// A LongCall for each shape of gRPC method. A handler makes one with `new`, and returns its Start.
#pragma once

#include <grpc/grpc.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <deque>
#include <mutex>
#include <utility>

#include "server/rpc/support/convert.h"
#include "server/rpc/support/long_call.h"

namespace rdmad::rpc {

// As it stands, for a method with one response.
template <typename Reactor = grpc::ServerUnaryReactor>
class ReactingCall : public Reactor, public LongCall {
 public:
  Reactor* Start(absl::StatusOr<access::Principal> caller) {
    Begin(std::move(caller));
    return this;
  }

 protected:
  explicit ReactingCall(LongCalls& calls) : LongCall(calls) {}

  void OnCancel() override { Cancel(); }
  void OnDone() final { Delete(); }
  void Conclude(const absl::Status& status) override { this->Finish(ToGrpc(status)); }
};

// What may wait in one direction of a stream, beyond one message.
inline constexpr size_t kMostQueuedBytes = size_t{2} << 20;
inline constexpr size_t kMostQueuedMessages = 256;

// For a stream of responses. Advance runs again when there is new room.
template <typename Response, typename Reactor = grpc::ServerWriteReactor<Response>>
class WritingCall : public ReactingCall<Reactor> {
 public:
  bool HasRoom() {
    const std::lock_guard lock(mutex_);
    return !IsFull();
  }

  // Any thread. It takes the response even if there is no room.
  void Write(Response response) {
    const size_t bytes = response.ByteSizeLong();
    const std::lock_guard lock(mutex_);
    if (status_ || broken_) return;
    response_bytes_ += bytes;
    responses_.emplace_back(std::move(response), bytes);
    if (responses_.size() == 1) this->StartWrite(&responses_.front().first);
  }

 protected:
  WritingCall(LongCalls& calls, grpc::CallbackServerContext& context, size_t room)
      : ReactingCall<Reactor>(calls), context_(context), room_(room) {}

  std::mutex mutex_;
  std::optional<grpc::Status> status_;  // Once it is set, no read or write starts anew.

 private:
  bool IsFull() const {
    return broken_ || responses_.size() >= room_ || response_bytes_ >= kMostQueuedBytes;
  }

  void OnWriteDone(bool ok) final {
    const std::lock_guard lock(mutex_);
    if (IsFull()) this->Wake();
    response_bytes_ -= responses_.front().second;
    responses_.pop_front();
    broken_ = !ok;
    if (broken_) responses_.clear();
    if (!responses_.empty()) return this->StartWrite(&responses_.front().first);
    if (status_) this->Finish(*status_);
  }

  void Conclude(const absl::Status& status) final {
    const std::lock_guard lock(mutex_);
    status_ = ToGrpc(status);
    if (responses_.empty()) return this->Finish(*status_);
    if (status.ok()) return;
    // An error must not wait for a client that does not read, and TryCancel would hide its cause.
    grpc_call_cancel_with_status(context_.c_call(), static_cast<grpc_status_code>(status.code()),
                                 status_->error_message().c_str(), nullptr);
  }

  grpc::CallbackServerContext& context_;
  const size_t room_;
  std::deque<std::pair<Response, size_t>> responses_;  // gRPC is writing the first.
  size_t response_bytes_ = 0;
  bool broken_ = false;
};

// For streams both ways. Advance also runs when there are requests, and at their end.
template <typename Request, typename Response>
class StreamingCall : public WritingCall<Response, grpc::ServerBidiReactor<Request, Response>> {
 public:
  std::deque<Request> TakeRequests() {
    const std::lock_guard lock(this->mutex_);
    std::deque<Request> taken = std::exchange(requests_, {});
    request_bytes_ = 0;
    ReadIfRoom();
    return taken;
  }

  // The client has closed its stream or gone, and every request has been taken.
  bool Ended() {
    const std::lock_guard lock(this->mutex_);
    return ended_ && requests_.empty();
  }

 protected:
  using StreamingCall::WritingCall::WritingCall;

 private:
  void ReadIfRoom() {
    if (reading_ || ended_ || this->status_ || requests_.size() >= kMostQueuedMessages ||
        request_bytes_ >= kMostQueuedBytes) {
      return;
    }
    reading_ = true;
    this->StartRead(&next_);
  }

  void OnReadDone(bool ok) final {
    const std::lock_guard lock(this->mutex_);
    reading_ = false;
    ended_ = !ok;
    if (ok) request_bytes_ += requests_.emplace_back(std::move(next_)).ByteSizeLong();
    ReadIfRoom();
    cancelled_ && !reading_ ? this->Cancel() : this->Wake();
  }

  // Reads may still bring requests that came before the cancellation.
  void OnCancel() final {
    const std::lock_guard lock(this->mutex_);
    cancelled_ = true;
    if (!reading_) this->Cancel();
  }

  Request next_;
  std::deque<Request> requests_;
  size_t request_bytes_ = 0;
  bool reading_ = false;
  bool ended_ = false;
  bool cancelled_ = false;
};

}  // namespace rdmad::rpc
