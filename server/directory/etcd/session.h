#pragma once

#include <grpcpp/alarm.h>

#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "server/directory/etcd/cluster.h"

namespace rdmad::etcd {

// A stream of watches, and calls beside it, all to one member. It has no thread: handlers run
// within Step, so an event goes from the socket to the feed's reader with no hand-over.
class Session {
 public:
  explicit Session(Cluster& cluster) : cluster_(cluster) {}
  ~Session();

  // The only call that is safe from any thread. Tasks run in order.
  void Post(std::function<void()> task);

  // `on_tick` runs once a second.
  void Open(std::function<void(wire::WatchResponse&)> on_response, std::function<void()> on_tick);
  void Write(const wire::WatchRequest& request);

  // The one error that `done` gets is OUT_OF_RANGE. Any other breaks the session.
  template <typename Response>
  void Ask(const char* method, const google::protobuf::MessageLite& request, Patience patience,
           std::function<void(const absl::StatusOr<Response>&)> done) {
    Send(method, request, patience,
         [this, done = std::move(done)](const absl::Status& status, grpc::ByteBuffer& bytes) {
           if (!status.ok()) return done(status);
           absl::StatusOr<Response> response = Response();
           Break(Parse(bytes, *response));
           if (status_.ok()) done(response);
         });
  }

  // Waits for one thing to happen, and handles it. Only while status() is OK.
  void Step();
  // Keeps the first error.
  void Break(const absl::Status& status) { status_.Update(status); }

  const absl::Status& status() const { return status_; }
  // Whether the back end's other calls, which would notice its death, still go to this member.
  bool IsShared() { return cluster_.IsCurrent(connection_); }

 private:
  using Handler = std::function<void(bool ok)>;

  static void* Tag(Handler handler) { return new Handler(std::move(handler)); }
  void Send(const char* method, const google::protobuf::MessageLite& request, Patience patience,
            std::function<void(const absl::Status&, grpc::ByteBuffer&)> done);
  void Fail(const grpc::Status& status);
  void RunPosted();
  void ScheduleTick();
  void ReadNext();
  void WriteNext();
  void Finish();

  Cluster& cluster_;
  Connection connection_;
  absl::Status status_;
  grpc::CompletionQueue queue_;
  std::list<Attempt> attempts_;

  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  std::function<void(wire::WatchResponse&)> on_response_;
  grpc::ByteBuffer incoming_;
  std::deque<grpc::ByteBuffer> outgoing_;
  bool writable_ = false;
  grpc::Status ending_;

  std::function<void()> on_tick_;
  grpc::Alarm tick_;

  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  grpc::Alarm wake_;  // Set while posted_ is not empty. It is its own tag.
};

}  // namespace rdmad::etcd
