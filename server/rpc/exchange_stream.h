#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "absl/status/status.h"
#include "rdmad/v1/messages.pb.h"

namespace rdmad::rpc {

// The gRPC side of one Exchange call, for a handler that must never block on its client. A thread
// for each direction does the blocking, behind a short queue. Only the handler's thread may call,
// but for Write.
class ExchangeStream {
 public:
  using Grpc = grpc::ServerReaderWriter<v1::ExchangeResponse, v1::ExchangeRequest>;

  // `event` is an eventfd. It is written when there are requests, their end, or new room.
  ExchangeStream(grpc::ServerContext& context, Grpc& grpc, int event);

  std::deque<v1::ExchangeRequest> TakeRequests();
  // The client has closed its stream or gone, and every request has been taken.
  bool Ended();
  // While this is false, a cancellation writes no event, so ask the context from time to time.
  bool Listening();

  bool HasRoom();
  void Write(v1::ExchangeResponse response);

  // Must be called once. With OK, which needs Ended(), it waits until all responses are written.
  void Finish(const absl::Status& status);

 private:
  template <typename Message>
  struct Queue {
    bool Full() const { return messages.size() >= 256 || bytes >= size_t{2} << 20; }

    std::deque<Message> messages;
    size_t bytes = 0;
    std::condition_variable changed;
  };

  void ReadRequests();
  void WriteResponses();

  grpc::ServerContext& context_;
  Grpc& grpc_;
  const int event_;

  std::mutex mutex_;
  Queue<v1::ExchangeRequest> requests_;
  Queue<v1::ExchangeResponse> responses_;
  bool ended_ = false;
  bool finishing_ = false;

  std::thread reader_;
  std::thread writer_;
};

}  // namespace rdmad::rpc
