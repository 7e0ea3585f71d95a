// Calls to the members of one etcd cluster, with failover.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "common/tls/files.h"
#include "server/directory/etcd/urls.h"
#include "server/directory/etcd/wire.pb.h"

namespace rdmad::etcd {

inline constexpr char kRangeMethod[] = "/etcdserverpb.KV/Range";
inline constexpr char kTxnMethod[] = "/etcdserverpb.KV/Txn";
inline constexpr char kGrantMethod[] = "/etcdserverpb.Lease/LeaseGrant";
inline constexpr char kRevokeMethod[] = "/etcdserverpb.Lease/LeaseRevoke";
inline constexpr char kTimeToLiveMethod[] = "/etcdserverpb.Lease/LeaseTimeToLive";
// A stream, but one of a single request and response is the same on the wire as a plain call.
inline constexpr char kRenewMethod[] = "/etcdserverpb.Lease/LeaseKeepAlive";
inline constexpr char kWatchMethod[] = "/etcdserverpb.Watch/Watch";

struct Patience {
  std::chrono::milliseconds total;
  // After this long without an answer, the next member is asked as well. Zero marks a request that
  // must not be applied twice: it goes to another member only if it cannot have been applied.
  std::chrono::milliseconds alone;
};

// The shortest lease is 2 s, of which 1.3 s are left when it is renewed.
inline constexpr Patience kRenewal{std::chrono::seconds(2), std::chrono::milliseconds(300)};
inline constexpr Patience kSmallCall{std::chrono::seconds(3), std::chrono::milliseconds(500)};
inline constexpr Patience kLargeCall{std::chrono::seconds(5), std::chrono::milliseconds(1500)};
inline constexpr Patience kAtMostOnce{std::chrono::seconds(5), {}};

struct Connection {
  size_t member = 0;
  std::shared_ptr<grpc::Channel> channel;
};

// One request to one member. It must live until its tag has come out of the queue.
struct Attempt {
  void Start(const char* method, const grpc::ByteBuffer& request,
             std::chrono::system_clock::time_point deadline, grpc::CompletionQueue& queue,
             void* tag);

  Connection connection;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer response;
  grpc::Status status;
};

// Without this, a member that is cut off from the others lets calls hang and watches fall silent.
void RequireLeader(grpc::ClientContext& context);

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

// What to make of an error that every member would give, or OK for any other. NOT_FOUND means an
// ended lease, and OUT_OF_RANGE a revision that is compacted or yet to come.
absl::Status Refusal(const grpc::Status& status);

// It keeps to one member while that answers. Safe from any thread.
class Cluster {
 public:
  // `tls` is used only for https.
  Cluster(Urls urls, std::shared_ptr<tls::WatchedFiles> tls);

  // Fails with a Refusal, or with UNAVAILABLE if no member answers.
  template <typename Response>
  absl::StatusOr<Response> Call(const char* method, const google::protobuf::MessageLite& request,
                                Patience patience) {
    RDMAD_ASSIGN_OR_RETURN(grpc::ByteBuffer bytes, Send(method, Serialize(request), patience));
    Response response;
    RDMAD_RETURN_IF_ERROR(Parse(bytes, response));
    return response;
  }

  // These never wait for the network.
  Connection Current();
  bool IsCurrent(const Connection& connection);
  // Moves on to the next member. Unless this one has answered or was only slow, its next use
  // opens a new channel, with the newest TLS files and no back-off.
  void Abandon(const Connection& connection, const grpc::Status& why);

 private:
  class Round;
  struct Failure {
    size_t member = 0;
    grpc::Status status;
  };

  absl::StatusOr<grpc::ByteBuffer> Send(const char* method, const grpc::ByteBuffer& request,
                                        Patience patience);
  Connection Connect(size_t member);
  std::shared_ptr<grpc::Channel> Open(const tls::HostPort& where) const;
  absl::Status Unreachable(std::vector<Failure> failures) const;
  std::string Explain(const Failure& failure) const;

  const Urls urls_;
  const std::shared_ptr<tls::WatchedFiles> tls_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  size_t current_;
};

}  // namespace rdmad::etcd
