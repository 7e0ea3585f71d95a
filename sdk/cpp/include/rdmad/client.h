// The connection to a daemon, and its management API.
#pragma once

#include <grpcpp/client_context.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "rdmad/rings.h"
#include "rdmad/v1/admin.grpc.pb.h"
#include "rdmad/v1/directory.grpc.pb.h"
#include "rdmad/v1/endpoints.grpc.pb.h"
#include "rdmad/v1/resources.grpc.pb.h"

namespace rdmad {

using Deadline = std::chrono::steady_clock::time_point;

inline constexpr Deadline kNoDeadline = Deadline::max();
inline constexpr Deadline kNoWait = Deadline::min();
inline constexpr std::chrono::seconds kCallTimeout{30};

inline Deadline After(std::chrono::steady_clock::duration timeout) {
  return std::chrono::steady_clock::now() + timeout;
}

// The outcome of one item of a batch.
absl::Status ToStatus(const v1::ItemStatus& item);

struct ClientOptions {
  // Empty: $RDMAD_RUN_DIR, else this user's own daemon, else /run/rdmad.
  std::string run_directory;
  // With a session, what the client makes ends when the client does. Without one it acts as the
  // operator: its objects last until the daemon stops, and it cannot open endpoints.
  bool session = true;
  // HOST:PORT of a daemon's --listen, in place of a run directory. If neither is set:
  // $RDMAD_SERVER. Such a client has no shared memory, so no datagrams and no RawEndpoint.
  std::string server;
  // With a server: holds ca.crt, tls.crt and tls.key. Empty: $RDMAD_TLS_DIR.
  std::string tls_directory;
};

// Fills in what the environment says. INVALID_ARGUMENT unless that names one way to one daemon.
absl::StatusOr<ClientOptions> CompleteOptions(ClientOptions options);

// Safe from any thread. Copies share one connection and one session, which ends with the last copy;
// endpoints hold one. It outlasts an upgrade of its daemon, but no restart: see Reconnect.
//
// In a child of fork(), what was inherited gives FAILED_PRECONDITION, and its destructors leave the
// parent alone. The child can connect and open local endpoints. If the parent had used gRPC, calls
// that need gRPC fail there too, and stubs must not be used.
class Client {
 public:
  template <typename Stub, typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  // Uses admin.sock if this user may, and otherwise client.sock. With a server it waits for the
  // connection, and says why there is none.
  static absl::StatusOr<Client> Connect(const ClientOptions& options = {});

  // This client, if its session lives. Otherwise a new one with the same options, for which it
  // waits while the daemon is away.
  absl::StatusOr<Client> Reconnect(Deadline deadline = After(kCallTimeout)) const;

  // One call, as in Call(&v1::Directory::Stub::Resolve, request).
  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Stub, Request, Response> method, const Request& request,
                                Deadline deadline = After(kCallTimeout)) const {
    RDMAD_RETURN_IF_ERROR(CheckProcess());
    Response response;
    const auto call = [&](Stub& service) {
      for (int repeats = 0;; ++repeats) {
        const std::unique_ptr<grpc::ClientContext> context = NewContext(deadline);
        const grpc::Status status = (service.*method)(context.get(), request, &response);
        if (!ShouldRepeat(*context, status, repeats)) return Translate(status);
      }
    };
    if constexpr (IsAmong<Stub>(static_cast<const Stubs*>(nullptr))) {
      RDMAD_RETURN_IF_ERROR(call(stub<Stub>()));
    } else {
      Stub service(channel());
      RDMAD_RETURN_IF_ERROR(call(service));
    }
    return response;
  }

  // Calls a list method until its last page, and gives each response to `visit`.
  template <typename Stub, typename Request, typename Response, typename Visit>
  absl::Status ForEachPage(Method<Stub, Request, Response> method, Request request,
                           Visit visit) const {
    request.set_page_size(kPageSize);
    do {
      RDMAD_ASSIGN_OR_RETURN(const Response page, Call(method, request));
      visit(page);
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return absl::OkStatus();
  }

  // For streams, and for calls that another thread may cancel: a stub, a context that carries the
  // session's token, and the call's result with a lost connection explained.
  template <typename Stub>
  Stub& stub() const {
    return *std::get<std::unique_ptr<Stub>>(stubs());
  }
  std::unique_ptr<grpc::ClientContext> NewContext(Deadline deadline) const;
  absl::Status Translate(const grpc::Status& status) const;
  // Whether an upgrade of the daemon has cut that call off, so that it has done nothing. `repeats`
  // counts those in a row. Never for a remote client, whose call may have lost only its answer.
  bool ShouldRepeat(const grpc::ClientContext& context, const grpc::Status& status,
                    int repeats) const;

  // For the C library's calls. It fails if the client is remote or has no session.
  absl::StatusOr<rdmad_session*> session() const;

  // poll() reports POLLHUP on it once the daemon has gone. Never read it. -1 without a session.
  int session_descriptor() const;

  // The status that says so.
  absl::Status DaemonGoneError() const;

  // Whether it reaches the daemon over TCP.
  bool remote() const;
  // Empty if remote.
  const std::string& run_directory() const;

  // For the stubs of other services.
  std::shared_ptr<grpc::ChannelInterface> channel() const;

 private:
  friend class Endpoint;

  static constexpr uint32_t kPageSize = 1000;

  using Stubs =
      std::tuple<std::unique_ptr<v1::Admin::Stub>, std::unique_ptr<v1::Directory::Stub>,
                 std::unique_ptr<v1::Endpoints::Stub>, std::unique_ptr<v1::Resources::Stub>>;
  template <typename Stub, typename... Kept>
  static constexpr bool IsAmong(const std::tuple<Kept...>* /*stubs*/) {
    return (std::is_same_v<std::unique_ptr<Stub>, Kept> || ...);
  }
  struct Connection;

  explicit Client(const ClientOptions& options);

  // A client with the same options, which takes over that session.
  Client WithSession(rdmad_session* session) const;
  absl::Status CheckProcess() const;
  // With its channel and stubs, which are made at their first use.
  const Connection& WithGrpc() const;
  const Stubs& stubs() const;
  absl::Status ConnectRemotely();

  std::shared_ptr<Connection> connection_;
};

}  // namespace rdmad
