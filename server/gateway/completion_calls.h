// The calls of the Work service that can wait for a completion. None holds a thread meanwhile.
#pragma once

#include "absl/strings/str_cat.h"
#include "server/gateway/work_convert.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/reactors.h"

namespace rdmad::rpc {

inline constexpr uint32_t kMostCompletions = 1000;

// Polls a queue each time that its engine wakes it.
template <typename Reactor>
class CompletionCall : public Reactor {
 public:
  template <typename... Arguments>
  CompletionCall(resources::Polling& polling, resources::Ref queue, Arguments&&... arguments)
      : Reactor(std::forward<Arguments>(arguments)...),
        polling_(polling),
        queue_(std::move(queue)) {}

  auto* Start(const Authenticator& authenticator, grpc::CallbackServerContext& context) {
    server_context_ = &context;
    absl::StatusOr<access::Principal> who = authenticator.IdentifyOwner(context);
    if (!who.ok()) return Reactor::Start(std::move(who));
    const absl::StatusOr<resources::Caller> owner = authenticator.CallerOf(context, *who);
    if (!owner.ok()) return Reactor::Start(owner.status());
    owner_ = *owner;
    return Reactor::Start(std::move(who));
  }

 protected:
  // The result of the last poll, once. Otherwise it starts another if that could find anything.
  std::optional<absl::StatusOr<resources::Polling::Result>> Poll(uint32_t count, bool waits,
                                                                 bool arm) {
    if (result_) return std::exchange(result_, std::nullopt);
    // What is taken for a client that has gone would be lost.
    if (server_context_->IsCancelled() || !woken_.exchange(false)) return std::nullopt;
    this->Offload([=, this] {
      const absl::Status added = waits ? StartWaiting() : absl::OkStatus();
      result_ = added.ok() ? polling_.Poll(owner_, queue_, count, arm) : added;
    });
    return std::nullopt;
  }

  void PollAgain() {
    woken_ = true;
    this->Wake();
  }

 private:
  absl::Status StartWaiting() {
    if (std::exchange(waiting_, true)) return absl::OkStatus();
    RDMAD_ASSIGN_OR_RETURN(const uint64_t handle,
                           polling_.AddWaiter(owner_, queue_, this, [this] { PollAgain(); }));
    queue_ = {handle};  // Its name could come to mean another.
    this->OffloadAtEnd([this, handle] { polling_.RemoveWaiter(handle, this); });
    return absl::OkStatus();
  }

  resources::Polling& polling_;
  resources::Ref queue_;
  resources::Caller owner_;
  grpc::CallbackServerContext* server_context_ = nullptr;
  std::atomic<bool> woken_ = true;
  bool waiting_ = false;
  std::optional<absl::StatusOr<resources::Polling::Result>> result_;
};

// Poll, or with a `count` of 0 Arm. It ends once there is a completion, or its time is up.
class PollCall final : public CompletionCall<ReactingCall<>> {
 public:
  using Answer = std::function<void(const resources::Polling::Result&)>;

  PollCall(LongCalls& calls, resources::Polling& polling, resources::Ref queue, uint32_t count,
           double seconds, Answer answer)
      : CompletionCall(polling, std::move(queue), calls),
        count_(count),
        seconds_(seconds),
        answer_(std::move(answer)) {}

 private:
  Progress Advance() override {
    constexpr double kMostSeconds = 86'400;
    if (!(seconds_ >= 0 && seconds_ <= kMostSeconds)) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot wait for ", seconds_, " s; choose from 0 to ", kMostSeconds));
    }
    const bool waits = seconds_ > 0;
    if (const auto result = Poll(count_, waits, /*arm=*/waits || count_ == 0)) {
      RDMAD_RETURN_IF_ERROR(result->status());
      answer_(**result);
      if ((*result)->ready) return absl::OkStatus();
      polled_ = true;
      Wake();  // A wake-up may have come during that poll.
    }
    const auto left = std::chrono::duration<double>(seconds_) - (os::Clock::now() - started_);
    if (left.count() <= 0 && polled_ && !offloaded()) return absl::OkStatus();
    WakeWithin(std::chrono::ceil<os::Clock::duration>(left));
    return kGoesOn;
  }

  const uint32_t count_;
  const double seconds_;
  const Answer answer_;
  const os::Clock::time_point started_ = os::Clock::now();
  bool polled_ = false;
};

class FollowCall final : public CompletionCall<WritingCall<v1::Completions>> {
 public:
  FollowCall(LongCalls& calls, grpc::CallbackServerContext& context, resources::Polling& polling,
             resources::Ref queue)
      : CompletionCall(polling, std::move(queue), calls, context, /*room=*/size_t{1}) {}

 private:
  Progress Advance() override {
    if (!HasRoom()) return kGoesOn;
    const auto result = Poll(kMostCompletions, /*waits=*/true, /*arm=*/true);
    if (!result) return kGoesOn;
    RDMAD_RETURN_IF_ERROR(result->status());
    if ((*result)->ready) {
      Write(ToProto((*result)->completions));
      PollAgain();
    } else {
      Wake();  // A wake-up may have come during that poll.
    }
    return kGoesOn;
  }
};

}  // namespace rdmad::rpc
