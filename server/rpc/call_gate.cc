#include "server/rpc/call_gate.h"

#include <grpcpp/server_builder.h>
#include <grpcpp/support/server_interceptor.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "common/rings/attach.h"

namespace rdmad::rpc {

// Lives as long as its call, which it counts unless `count` is null.
class CallGate::Passage final : public grpc::experimental::Interceptor {
 public:
  Passage(CallGate& gate, size_t* count) : gate_(gate), count_(count) {
    if (count_ == nullptr) return;
    std::unique_lock lock(gate_.mutex_);
    gate_.changed_.wait(lock, [this] { return !gate_.closed_; });
    ++*count_;
  }
  ~Passage() override {
    if (count_ == nullptr) return;
    const std::lock_guard lock(gate_.mutex_);
    if (--*count_ == 0) gate_.changed_.notify_all();
  }

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            grpc::experimental::InterceptionHookPoints::PRE_SEND_STATUS)) {
      const grpc::StatusCode code = batch->GetSendStatus().error_code();
      if (code == grpc::UNAVAILABLE || code == grpc::CANCELLED)
        batch->GetSendTrailingMetadata()->emplace(rings::kAnsweredMetadataKey, "");
    }
    batch->Proceed();
  }

 private:
  CallGate& gate_;
  size_t* const count_;
};

class CallGate::Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit Factory(CallGate& gate) : gate_(gate) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    // These wait or measure for as long as their callers like.
    static constexpr std::array<std::string_view, 8> kLong = {
        "Admin/RunBenchmark", "Admin/Ping",  "Directory/Wait", "Doctor/Compare",
        "Fabric/PingPaths",   "Fabric/Mesh", "Work/Poll",      "Work/Arm"};
    constexpr std::string_view kPackage = "/rdmad.v1.";
    std::string_view method = call->method();
    if (!method.starts_with(kPackage)) return nullptr;
    method.remove_prefix(kPackage.size());
    if (call->type() != grpc::experimental::ServerRpcInfo::Type::UNARY ||
        std::ranges::count(kLong, method) != 0)
      return new Passage(gate_, nullptr);
    return new Passage(gate_, method == "Admin/Upgrade" ? &gate_.upgrades_ : &gate_.short_calls_);
  }

 private:
  CallGate& gate_;
};

void CallGate::Guard(grpc::ServerBuilder& builder) {
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<Factory>(*this));
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

bool CallGate::Close(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  return changed_.wait_for(lock, patience, [this] { return short_calls_ == 0; });
}

void CallGate::Open() {
  const std::lock_guard lock(mutex_);
  closed_ = false;
  changed_.notify_all();
}

void CallGate::AwaitUpgrades(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return upgrades_ == 0; });
}

}  // namespace rdmad::rpc
