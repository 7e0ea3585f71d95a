// How soon a write is seen elsewhere.
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <unistd.h>

#include <condition_variable>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/tls/connection.h"
#include "dataplane/probe/histogram.h"
#include "rdmad/client.h"
#include "server/directory/etcd/wire.pb.h"
#include "tests/bench/directory_clients/measures.h"

namespace rdmad::bench {
namespace {

using Clock = std::chrono::steady_clock;
using grpc::internal::RpcMethod;

constexpr size_t kWarmUpWrites = 20;
constexpr size_t kJoinBatch = 10'000;
constexpr size_t kRecordBytes = 200;  // About what a daemon stores for a member.

void AddMember(v1::JoinRequest& request, size_t number) {
  v1::Member& member = *request.add_members();
  member.set_name(absl::StrCat("member-", number));
  member.mutable_address()->set_gid("198.51.100.1");  // Nothing is sent to it.
  member.mutable_address()->set_qpn(2 + number);
}

absl::Status FirstFailure(const v1::JoinResponse& response) {
  for (const auto& result : response.results()) RDMAD_RETURN_IF_ERROR(ToStatus(result.status()));
  return absl::OkStatus();
}

absl::Status FromGrpc(const grpc::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::UnavailableError(status.error_message());
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address,
                                                    const std::string& tls_directory) {
  if (address.starts_with("unix:")) {
    return grpc::CreateChannel(address, grpc::InsecureChannelCredentials());
  }
  RDMAD_ASSIGN_OR_RETURN(const tls::HostPort where, tls::ParseHostPort("the server", address));
  RDMAD_ASSIGN_OR_RETURN(const tls::Files files, tls::LoadFiles(tls_directory));
  return tls::OpenChannel(where, files, tls::Server::kAny, {});
}

// One write at a time. `read` waits for its news on a thread of its own, since that can come before
// the write's answer.
absl::StatusOr<double> MedianDelay(double seconds, grpc::ClientContext& watch,
                                   const std::function<absl::Status(size_t)>& write,
                                   const std::function<bool()>& read) {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Clock::time_point> arrivals;
  const std::jthread reader([&](const std::stop_token& stop) {
    const std::stop_callback cancel(stop, [&] { watch.TryCancel(); });
    while (read()) {
      const Clock::time_point now = Clock::now();
      const std::lock_guard lock(mutex);
      arrivals.push_back(now);
      changed.notify_one();
    }
  });

  probe::Histogram delays;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  for (size_t number = 0; number < 2 * kWarmUpWrites || Clock::now() < end; ++number) {
    const Clock::time_point start = Clock::now();
    RDMAD_RETURN_IF_ERROR(write(number));
    std::unique_lock lock(mutex);
    if (!changed.wait_for(lock, kCallTimeout, [&] { return arrivals.size() > number; })) {
      return absl::DeadlineExceededError("a write did not reach the watcher");
    }
    if (number >= kWarmUpWrites) delays.Add(arrivals[number] - start);
  }
  return delays.Microseconds(0.5);
}

}  // namespace

absl::StatusOr<double> JoinToWatch(const std::string& joiner, const std::string& watcher,
                                   const std::string& tls_directory, double seconds) {
  RDMAD_ASSIGN_OR_RETURN(const auto writes, Dial(joiner, tls_directory));
  RDMAD_ASSIGN_OR_RETURN(const auto reads, Dial(watcher, tls_directory));
  v1::Directory::Stub writer(writes), reader(reads);
  v1::WatchRequest watch;
  watch.set_group(absl::StrCat("bench-", getpid()));
  grpc::ClientContext watching;
  const auto stream = reader.Watch(&watching, watch);
  v1::WatchResponse news;
  while (!news.snapshot_end()) {
    if (!stream->Read(&news)) return absl::UnavailableError(stream->Finish().error_message());
  }
  const auto join = [&](size_t number) {
    grpc::ClientContext context;
    v1::JoinRequest request;
    v1::JoinResponse response;
    request.set_group(watch.group());
    AddMember(request, number);
    RDMAD_RETURN_IF_ERROR(FromGrpc(writer.Join(&context, request, &response)));
    return FirstFailure(response);
  };
  return MedianDelay(seconds, watching, join, [&] { return stream->Read(&news); });
}

// These are the calls that a generated synchronous stub makes.
absl::StatusOr<double> PutToWatch(const std::string& etcd, const std::string& tls_directory,
                                  double seconds) {
  namespace wire = etcd::wire;
  RDMAD_ASSIGN_OR_RETURN(const auto writes, Dial(etcd, tls_directory));
  RDMAD_ASSIGN_OR_RETURN(const auto reads, Dial(etcd, tls_directory));
  const RpcMethod put_method("/etcdserverpb.KV/Put", RpcMethod::NORMAL_RPC, writes);
  const RpcMethod watch_method("/etcdserverpb.Watch/Watch", RpcMethod::BIDI_STREAMING, reads);
  const std::string group = absl::StrCat("/bench-", getpid());
  wire::WatchRequest watch;
  watch.mutable_create()->set_key(group + "/");
  watch.mutable_create()->set_range_end(group + "0");
  grpc::ClientContext watching;
  const std::unique_ptr<grpc::ClientReaderWriter<wire::WatchRequest, wire::WatchResponse>> stream(
      grpc::internal::ClientReaderWriterFactory<wire::WatchRequest, wire::WatchResponse>::Create(
          reads.get(), watch_method, &watching));
  wire::WatchResponse news;
  if (!stream->Write(watch) || !stream->Read(&news)) {
    return absl::UnavailableError(stream->Finish().error_message());
  }
  const auto put = [&](size_t number) {
    grpc::ClientContext context;
    wire::Put request;
    wire::TxnResponse response;  // Like a put's, it starts with the header.
    request.set_key(absl::StrCat(group, "/member-", number));
    request.set_value(std::string(kRecordBytes, 'x'));
    return FromGrpc(
        grpc::internal::BlockingUnaryCall(writes.get(), put_method, &context, request, &response));
  };
  return MedianDelay(seconds, watching, put, [&] { return stream->Read(&news); });
}

absl::StatusOr<double> Spread(const std::string& joiner_run_directory,
                              const std::string& watcher_run_directory, size_t members) {
  using Resources = v1::Resources::Stub;
  // With no session, all stays for the caller to weigh.
  RDMAD_ASSIGN_OR_RETURN(const Client joiner, Client::Connect({joiner_run_directory, false}));
  RDMAD_ASSIGN_OR_RETURN(const Client watcher, Client::Connect({watcher_run_directory, false}));
  RDMAD_ASSIGN_OR_RETURN(const auto domain, watcher.Call(&Resources::CreateProtectionDomain,
                                                         v1::CreateProtectionDomainRequest()));
  v1::CreateAddressVectorRequest follow;
  follow.mutable_protection_domain()->set_handle(domain.handle());
  follow.set_follow_group("spread");
  RDMAD_ASSIGN_OR_RETURN(auto vector, watcher.Call(&Resources::CreateAddressVector, follow));
  v1::ObjectRef reference;
  reference.set_handle(vector.handle());

  std::vector<v1::JoinRequest> batches((members + kJoinBatch - 1) / kJoinBatch);
  for (v1::JoinRequest& batch : batches) batch.set_group(follow.follow_group());
  for (size_t number = 0; number < members; ++number)
    AddMember(batches[number / kJoinBatch], number);

  const Clock::time_point start = Clock::now();
  for (const v1::JoinRequest& batch : batches) {
    RDMAD_ASSIGN_OR_RETURN(const auto response, joiner.Call(&v1::Directory::Stub::Join, batch));
    RDMAD_RETURN_IF_ERROR(FirstFailure(response));
  }
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    RDMAD_ASSIGN_OR_RETURN(vector, watcher.Call(&Resources::GetAddressVector, reference));
    if (vector.size() == members)
      return std::chrono::duration<double>(Clock::now() - start).count();
  }
}

}  // namespace rdmad::bench
