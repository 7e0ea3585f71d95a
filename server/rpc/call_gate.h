#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace grpc {
class ServerBuilder;
}

namespace rdmad::rpc {

// Keeps the short gRPC calls, which alone change objects and members, out of a hand-over. So one
// that the old daemon leaves unanswered has done nothing. Safe from any thread.
class CallGate {
 public:
  // It must outlive that server.
  void Guard(grpc::ServerBuilder& builder);

  // New calls then wait. False if some that are in progress have not ended in time.
  bool Close(std::chrono::milliseconds patience);
  void Open();
  // Gives the calls of Admin.Upgrade time to send their answers.
  void AwaitUpgrades(std::chrono::milliseconds patience);

 private:
  class Factory;
  class Passage;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool closed_ = false;
  size_t short_calls_ = 0;
  size_t upgrades_ = 0;
};

}  // namespace rdmad::rpc
