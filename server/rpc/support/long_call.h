#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "server/rpc/support/long_calls.h"
#include "server/runtime/event.h"

namespace rdmad::rpc {

// A gRPC call that stays open and holds no thread. Whenever something may have changed, its event
// loop runs Advance. The call ends when Advance gives a status, when the client goes, or when the
// caller's certificate expires, and then deletes itself. reactors.h ties it to gRPC.
class LongCall {
 public:
  virtual ~LongCall() = default;

  // Any thread. Has Advance run soon.
  void Wake() { step_.RunSoon(); }

 protected:
  // The call's status, once it has one.
  using Progress = std::optional<absl::Status>;
  static constexpr std::nullopt_t kGoesOn = std::nullopt;

  explicit LongCall(LongCalls& calls) : calls_(calls), step_(calls.loop_, [this] { Step(); }) {}

  // Admits the call, or ends it with the reason.
  void Begin(absl::StatusOr<access::Principal> caller);
  // It must not block.
  virtual Progress Advance() = 0;
  virtual void Conclude(const absl::Status& status) = 0;

  // Runs `task`, which may block, on a worker. Advance pauses until it has finished.
  void Offload(std::function<void()> task);
  // `task` runs in the same way before the client is given the status, however the call ends.
  void OffloadAtEnd(std::function<void()> task) { at_end_ = std::move(task); }
  bool offloaded() const { return paused_; }
  void WakeWithin(runtime::Event::Clock::duration delay) { step_.RunWithin(delay); }

  // For gRPC's threads.
  void Cancel();
  void Delete() { calls_.Delete(*this); }

  access::Principal& caller() { return caller_; }
  runtime::EventLoop& loop() { return calls_.loop_; }

 private:
  void Step();
  Progress CheckAndAdvance();

  LongCalls& calls_;
  access::Principal caller_;
  access::Charge charge_;
  std::function<void()> at_end_;
  Progress status_;
  std::atomic<bool> cancelled_ = false;
  bool paused_ = true;  // Until it has begun, and while a worker has it.
  bool concluded_ = false;
  runtime::Event step_;
};

}  // namespace rdmad::rpc
