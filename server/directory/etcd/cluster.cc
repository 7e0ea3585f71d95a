#include "server/directory/etcd/cluster.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <list>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/address/address.h"
#include "common/base/text.h"
#include "server/directory/validation.h"

namespace rdmad::etcd {
namespace {

using std::chrono::system_clock;  // The one that gRPC takes.

constexpr std::chrono::seconds kConnectTime{1};
// etcd hangs up on pings that are under 5 s apart, or that come while no call is open.
constexpr int kPingIntervalMs = 7000;
constexpr int kPingTimeoutMs = 5000;

// A member says so before it proposes anything.
bool HasNoLeader(const grpc::Status& status) {
  return status.error_message() == "etcdserver: no leader";
}

bool IsFromEtcd(const grpc::Status& status) {
  return status.error_message().starts_with("etcdserver: ");
}

grpc::Status AwaitConnected(grpc::Channel& channel, system_clock::time_point deadline) {
  while (true) {
    const grpc_connectivity_state state = channel.GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return grpc::Status::OK;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) return {grpc::UNAVAILABLE, "cannot connect"};
    if (!channel.WaitForStateChange(state, deadline)) return {grpc::DEADLINE_EXCEEDED, ""};
  }
}

}  // namespace

void Attempt::Start(const char* method, const grpc::ByteBuffer& request,
                    system_clock::time_point deadline, grpc::CompletionQueue& queue, void* tag) {
  RequireLeader(context);
  context.set_deadline(deadline);
  reader =
      grpc::GenericStub(connection.channel).PrepareUnaryCall(&context, method, request, &queue);
  reader->StartCall();
  reader->Finish(&response, &status, tag);
}

void RequireLeader(grpc::ClientContext& context) { context.AddMetadata("hasleader", "true"); }

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  grpc::ProtoBufferReader reader(&bytes);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return absl::UnavailableError("etcd's answer cannot be read; check the URLs in --directory");
}

absl::Status Refusal(const grpc::Status& status) {
  if (!IsFromEtcd(status)) return absl::OkStatus();
  const std::string message = status.error_message();
  if (status.error_code() == grpc::NOT_FOUND) return directory::LeaseEnded();
  if (status.error_code() == grpc::OUT_OF_RANGE) return absl::OutOfRangeError(Quote(message));
  if (absl::StrContains(message, "space exceeded")) {
    return absl::ResourceExhaustedError(
        "etcd's database is full; run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm "
        "disarm`, and start etcd with --auto-compaction-retention");
  }
  if (status.error_code() == grpc::PERMISSION_DENIED || absl::StrContains(message, "user name")) {
    return absl::PermissionDeniedError(absl::StrCat(
        "etcd refuses this daemon (", Quote(message),
        "); give the user that its certificate names a role with readwrite on --etcd-prefix"));
  }
  // This one passes, once the member has caught up with a change of etcd's users.
  if (absl::StrContains(message, "revision of auth store is old")) return absl::OkStatus();
  if (status.error_code() == grpc::INVALID_ARGUMENT) {
    return absl::FailedPreconditionError(absl::StrCat(
        "etcd refuses a request (", Quote(message),
        "); leave its --max-txn-ops and --max-request-bytes at their defaults or above"));
  }
  return absl::OkStatus();
}

// The attempts of one call, starting with the current member. While some hang, the members are
// asked a second time: a follower that passed a request to a hung leader may now have a new one.
class Cluster::Round {
 public:
  Round(Cluster& cluster, const char* method, const grpc::ByteBuffer& request, Patience patience)
      : cluster_(cluster),
        method_(method),
        request_(request),
        alone_(patience.alone),
        deadline_(system_clock::now() + patience.total),
        first_(cluster.Current().member),
        members_(cluster.urls_.members.size()) {}

  ~Round() {
    if (waiting_ > 0) {
      for (Attempt& attempt : attempts_) attempt.context.TryCancel();
    }
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) continue;
  }

  // The first to get an answer or a Refusal, or null.
  Attempt* Run() {
    AskNext();
    while (waiting_ > 0) {
      Attempt* attempt = Await();
      if (attempt != nullptr) {
        if (attempt->status.ok() || !Refusal(attempt->status).ok()) return attempt;
        Fail(attempt->connection, attempt->status);
        if (!repeatable() && !HasNoLeader(attempt->status)) break;
        if (asked_ >= members_) continue;
      }
      AskNext();
    }
    return nullptr;
  }

  std::vector<Failure>& failures() { return failures_; }

 private:
  bool repeatable() const { return alone_.count() != 0; }
  bool CanAskMore() const {
    const size_t laps = repeatable() && members_ > 1 ? 2 : 1;
    return asked_ < laps * members_ && system_clock::now() < deadline_;
  }

  void AskNext() {
    while (asked_ == 0 || CanAskMore()) {
      const Connection connection = cluster_.Connect((first_ + asked_++) % members_);
      if (!repeatable()) {
        const auto limit = std::min(deadline_, system_clock::now() + kConnectTime);
        const grpc::Status status =
            AwaitConnected(*connection.channel, asked_ == members_ ? deadline_ : limit);
        if (!status.ok()) {
          Fail(connection, status);
          continue;
        }
      }
      Attempt& attempt = attempts_.emplace_back();
      attempt.connection = connection;
      attempt.Start(method_, request_, deadline_, queue_, &attempt);
      ++waiting_;
      return;
    }
  }

  // Null if it is time to ask another member.
  Attempt* Await() {
    void* tag = nullptr;
    bool ok = false;
    const auto until = repeatable() && CanAskMore() ? system_clock::now() + alone_
                                                    : system_clock::time_point::max();
    if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return nullptr;
    --waiting_;
    return static_cast<Attempt*>(tag);
  }

  void Fail(const Connection& connection, const grpc::Status& status) {
    cluster_.Abandon(connection, status);
    const auto same = [&](const Failure& earlier) { return earlier.member == connection.member; };
    if (std::none_of(failures_.begin(), failures_.end(), same)) {
      failures_.push_back({connection.member, status});
    }
  }

  Cluster& cluster_;
  const char* const method_;
  const grpc::ByteBuffer& request_;
  const std::chrono::milliseconds alone_;
  const system_clock::time_point deadline_;
  const size_t first_;
  const size_t members_;
  size_t asked_ = 0;
  size_t waiting_ = 0;
  grpc::CompletionQueue queue_;
  std::list<Attempt> attempts_;
  std::vector<Failure> failures_;
};

Cluster::Cluster(Urls urls, std::shared_ptr<tls::WatchedFiles> tls)
    : urls_(std::move(urls)),
      tls_(std::move(tls)),
      channels_(urls_.members.size()),
      current_(NewIncarnation() % channels_.size()) {}  // So that daemons spread over the members.

Connection Cluster::Current() {
  std::unique_lock lock(mutex_);
  const size_t member = current_;
  lock.unlock();
  return Connect(member);
}

bool Cluster::IsCurrent(const Connection& connection) {
  const std::lock_guard lock(mutex_);
  return channels_[current_] == connection.channel;
}

void Cluster::Abandon(const Connection& connection, const grpc::Status& why) {
  const std::lock_guard lock(mutex_);
  if (channels_[connection.member] != connection.channel) return;
  // If all daemons began their handshakes again, a busy member would never finish one. Keepalive
  // ends a connection that is dead.
  if (why.error_code() != grpc::DEADLINE_EXCEEDED && !IsFromEtcd(why)) {
    channels_[connection.member].reset();
  }
  if (current_ == connection.member) current_ = (current_ + 1) % channels_.size();
}

absl::StatusOr<grpc::ByteBuffer> Cluster::Send(const char* method, const grpc::ByteBuffer& request,
                                               Patience patience) {
  Round round(*this, method, request, patience);
  const Attempt* answered = round.Run();
  if (answered == nullptr) return Unreachable(std::move(round.failures()));
  {
    const std::lock_guard lock(mutex_);
    current_ = answered->connection.member;
  }
  RDMAD_RETURN_IF_ERROR(Refusal(answered->status));
  return answered->response;
}

Connection Cluster::Connect(size_t member) {
  const std::lock_guard lock(mutex_);
  if (channels_[member] == nullptr) channels_[member] = Open(urls_.members[member]);
  return {member, channels_[member]};
}

std::shared_ptr<grpc::Channel> Cluster::Open(const tls::HostPort& where) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // A revision comes whole, and so does a catch-up.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (urls_.https) return tls::OpenChannel(where, tls_->Current(), tls::Server::kAny, arguments);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("dns:///" + ToString(where), grpc::InsecureChannelCredentials(),
                                   arguments);
}

absl::Status Cluster::Unreachable(std::vector<Failure> failures) const {
  // What a member says tells more than a failed connection, and that more than silence.
  const auto rank = [](const Failure& failure) {
    return std::tuple(!IsFromEtcd(failure.status),
                      failure.status.error_code() == grpc::DEADLINE_EXCEEDED, failure.member);
  };
  std::sort(failures.begin(), failures.end(),
            [&](const Failure& a, const Failure& b) { return rank(a) < rank(b); });
  // A member that is down must not hide that the others and we refuse each other's certificates.
  const auto distrusted = [&](const Failure& failure) {
    return urls_.https && !IsFromEtcd(failures.front().status) &&
           failure.status.error_code() == grpc::UNAVAILABLE &&
           absl::IsUnauthenticated(
               tls::Diagnose(urls_.members[failure.member], tls_->Current(), tls::Server::kAny));
  };
  const auto other = std::find_if(failures.begin() + 1, failures.end(), distrusted);
  const Failure& clearest = other != failures.end() ? *other : failures.front();
  return absl::UnavailableError(
      absl::StrCat("cannot reach the directory in etcd at ", urls_.https ? "https://" : "http://",
                   ToString(urls_.members[clearest.member]),
                   failures.size() > 1 ? absl::StrCat(" or ", failures.size() - 1, " more") : "",
                   ": ", Explain(clearest)));
}

std::string Cluster::Explain(const Failure& failure) const {
  const std::string message = failure.status.error_message();
  if (HasNoLeader(failure.status)) {
    return "it has no leader; if that lasts, bring back more than half of etcd's members";
  }
  if (IsFromEtcd(failure.status)) return Quote(message) + "; check `etcdctl endpoint health`";
  if (failure.status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return "no answer in time; check the network, and `etcdctl endpoint health`";
  }
  if (failure.status.error_code() == grpc::UNIMPLEMENTED) {
    return "that is not etcd's v3 API; give --directory the URLs of --advertise-client-urls";
  }
  if (urls_.https) {
    const absl::Status found =
        tls::Diagnose(urls_.members[failure.member], tls_->Current(), tls::Server::kAny);
    if (!found.ok()) return std::string(found.message());
  }
  // gRPC ends a long message with the system's reason.
  const size_t colon = message.rfind(": ");
  return absl::StrCat(Quote(colon == std::string::npos ? message : message.substr(colon + 2)),
                      "; start etcd, or correct --directory (its client port is usually 2379",
                      urls_.https ? ")" : ", and with TLS its URLs start with https)");
}

}  // namespace rdmad::etcd
