#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "rdmad/client.h"
#include "rdmad/relay.h"
#include "rdmad/v1/messages.grpc.pb.h"

namespace rdmad::sdk {

// Carries a remote endpoint's items over one call of Messages.Exchange, with a thread for each
// direction. See rdmad/relay.h.
class Relay {
 public:
  // `connect` runs on one of those threads.
  Relay(rdmad_relay* handle, v1::OpenEndpointRequest open,
        std::function<absl::StatusOr<Client>()> connect);
  // Cancels the call.
  ~Relay();

  bool finished() const { return finished_; }

 private:
  using Stream = grpc::ClientReaderWriter<v1::ExchangeRequest, v1::ExchangeResponse>;

  void Run(const Client& client);
  void WriteRequests(Stream& stream);
  void Deliver(const v1::ExchangeResponse& response);
  void End(const absl::Status& status);

  rdmad_relay* const handle_;
  const v1::OpenEndpointRequest open_;
  std::mutex mutex_;  // For these two.
  std::unique_ptr<grpc::ClientContext> context_;
  bool cancelled_ = false;
  std::atomic<bool> finished_ = false;
  std::thread reader_;
};

}  // namespace rdmad::sdk
