// One call of Messages.Exchange, with a thread for each direction so that no caller blocks on it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "rdmad/client.h"
#include "rdmad/v1/messages.grpc.pb.h"

namespace rdmad::sdk {

// Safe from any thread. It keeps no count of send credit: that is for its owner.
class ExchangeCall {
 public:
  // Both run on the reading thread, and nothing is read while they do.
  struct Listener {
    std::function<void(v1::ExchangeResponse&)> on_response;
    std::function<void(const grpc::Status&)> on_end;
  };

  ExchangeCall(const Client& client, v1::OpenEndpointRequest open, Listener listener);
  // Cancels the call.
  ~ExchangeCall();

  void Send(v1::Peer peer, std::string data);
  // These two overtake the pieces that wait.
  void AddCredit(uint32_t messages);
  void Confirm(uint32_t messages);
  // Closes the request stream, after all that has been given.
  void Close();

 private:
  using Stream = grpc::ClientReaderWriter<v1::ExchangeRequest, v1::ExchangeResponse>;
  struct Queued {
    v1::Peer peer;
    std::string data;
    size_t written = 0;
  };

  void Run(v1::OpenEndpointRequest open);
  bool AwaitRequest(v1::ExchangeRequest& request);

  const std::unique_ptr<v1::Messages::Stub> stub_;
  const std::unique_ptr<grpc::ClientContext> context_;
  const Listener listener_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Queued> messages_;
  uint32_t credits_ = 0;
  uint32_t confirms_ = 0;
  bool closed_ = false;
  std::thread reader_;
};

}  // namespace rdmad::sdk
