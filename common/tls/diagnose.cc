#include <netdb.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <future>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"
#include "common/tls/connection.h"
#include "common/tls/identity.h"
#include "common/tls/server_check.h"
#include "common/tls/words.h"
#include "common/tls/x509.h"

namespace rdmad::tls {
namespace {

using Clock = std::chrono::steady_clock;
using Addresses = Owned<addrinfo, freeaddrinfo>;

bool AwaitSocket(const os::Descriptor& socket, int16_t event, Clock::time_point deadline) {
  pollfd entry{.fd = socket.get(), .events = event};
  const auto left = [&] {
    const auto time = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    return static_cast<int>(std::max<int64_t>(time.count(), 0));
  };
  return left() > 0 && TEMP_FAILURE_RETRY(poll(&entry, 1, left())) > 0;
}

// On a thread of its own, because getaddrinfo has no deadline.
absl::StatusOr<Addresses> LookUp(const HostPort& where, Clock::time_point deadline) {
  std::packaged_task<std::pair<int, Addresses>()> task([where] {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    const int error =
        getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &hints, &found);
    return std::pair(error, Addresses(found));
  });
  auto answer = task.get_future();
  std::thread(std::move(task)).detach();
  std::pair<int, Addresses> result(EAI_AGAIN, nullptr);
  if (answer.wait_until(deadline) == std::future_status::ready) result = answer.get();
  if (result.first == 0) return std::move(result.second);
  return absl::UnavailableError(absl::StrCat("cannot look up the host name ", Quote(where.host),
                                             ": ", gai_strerror(result.first),
                                             "; check its spelling, or give an address"));
}

absl::StatusOr<os::Descriptor> Dial(const HostPort& where, Clock::time_point deadline) {
  RDMAD_ASSIGN_OR_RETURN(const Addresses addresses, LookUp(where, deadline));
  int error = 0;
  bool refused = false;
  for (const addrinfo* to = addresses.get(); to != nullptr; to = to->ai_next) {
    os::Descriptor socket(::socket(to->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket.valid() && errno == EMFILE) return os::LastError("cannot make a socket");
    error = socket.valid() && connect(socket.get(), to->ai_addr, to->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      error = ETIMEDOUT;
      socklen_t size = sizeof error;
      // A silent address leaves time for the next.
      const auto limit = to->ai_next ? deadline - (deadline - Clock::now()) / 2 : deadline;
      if (AwaitSocket(socket, POLLOUT, limit)) {
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
      }
    }
    if (error == 0) return socket;
    refused |= error == ECONNREFUSED;
  }
  if (refused) {
    return absl::UnavailableError(
        absl::StrCat("nobody listens at ", ToString(where),
                     " (connection refused); start the server, and check the address that it "
                     "listens on (for rdmad, --listen)"));
  }
  return absl::UnavailableError(absl::StrCat("cannot reach ", ToString(where), ": ",
                                             std::generic_category().message(error),
                                             "; check the address, the route and any firewall"));
}

// A TLS client. OpenSSL works on memory, as its own writes to a socket would raise SIGPIPE.
class Trial {
 public:
  enum class Outcome : uint8_t { kDone, kFailed, kClosed, kSilent };

  Trial(SSL_CTX& context, const std::string& host, os::Descriptor socket,
        Clock::time_point deadline)
      : ssl_(SSL_new(&context)), socket_(std::move(socket)), deadline_(deadline) {
    constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
    SSL_set_bio(ssl(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(ssl(), kHttp2.data(), kHttp2.size());
    if (!IsIpAddress(host)) SSL_set_tlsext_host_name(ssl(), host.c_str());
  }

  SSL* ssl() const { return ssl_.get(); }
  const std::string& reason() const { return reason_; }

  // Repeats a call of OpenSSL for as long as it wants more input.
  template <typename Call>
  Outcome Run(Call call) {
    std::array<char, 16384> buffer{};
    while (true) {
      ERR_clear_error();
      const int error = SSL_get_error(ssl(), call());
      reason_ = TakeOpenSslError();
      for (int size; (size = BIO_read(SSL_get_wbio(ssl()), buffer.data(), buffer.size())) > 0;) {
        AwaitSocket(socket_, POLLOUT, deadline_);
        send(socket_.get(), buffer.data(), size, MSG_NOSIGNAL);  // The next read tells of failure.
      }
      if (error == SSL_ERROR_NONE) return Outcome::kDone;
      if (error != SSL_ERROR_WANT_READ) return Outcome::kFailed;
      if (!AwaitSocket(socket_, POLLIN, deadline_)) return Outcome::kSilent;
      const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
      if (size <= 0) return Outcome::kClosed;
      BIO_write(SSL_get_rbio(ssl()), buffer.data(), static_cast<int>(size));
    }
  }

 private:
  const Owned<SSL, SSL_free> ssl_;
  const os::Descriptor socket_;
  const Clock::time_point deadline_;
  std::string reason_;
};

absl::Status ExplainServerChain(const std::string& who, const X509& certificate, int64_t error) {
  const std::string its = "the certificate of " + who;
  switch (error) {
    case X509_V_OK:
      return absl::OkStatus();
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return absl::UnauthenticatedError(
          ValidUntil(certificate) <= absl::Now()
              ? absl::StrCat(its, " expired at ", TimeText(ValidUntil(certificate)),
                             "; renew it there, with `rdmactl cert issue` or your own issuer")
              : "an authority behind " + its + " has expired; renew it, and ca.crt at both ends");
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return absl::UnauthenticatedError(absl::StrCat(
          its, " is not valid yet, at ", TimeText(absl::Now()), "; check both hosts' clocks"));
    case X509_V_ERR_INVALID_PURPOSE:
      return absl::PermissionDeniedError(
          its +
          " is not for servers, as with the role client; issue it with `--role node`, or with the "
          "usage serverAuth");
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return absl::UnauthenticatedError(absl::StrCat(
          its, " is from a foreign authority, ",
          Quote(NameText(X509_get_issuer_name(&certificate))),
          ", which our ca.crt does not trust; use a TLS directory of that cluster, or add its "
          "authority to ca.crt and any intermediate to its tls.crt"));
    default:
      return absl::UnauthenticatedError(absl::StrCat(
          its, " fails verification: ", X509_verify_cert_error_string(error), "; issue it again"));
  }
}

// gRPC hangs up without an alert, so the cause is worked out from our own certificate.
absl::Status ExplainRefusal(const std::string& who, SSL_CTX& context) {
  X509* own = SSL_CTX_get0_certificate(&context);
  const std::string refused = who + " refused our certificate";
  if (X509_check_purpose(own, X509_PURPOSE_SSL_CLIENT, 0) != 1) {
    return absl::UnauthenticatedError(
        refused + ", which is not for clients; issue it with the usage clientAuth too");
  }
  const std::string issuer = Quote(NameText(X509_get_issuer_name(own)));
  if (VerifyOwnCertificate(context, X509_PURPOSE_SSL_CLIENT) != X509_V_OK) {
    return absl::UnauthenticatedError(absl::StrCat(
        refused, ", which is from a foreign authority, ", issuer,
        "; have the cluster's authority issue one, or add any missing intermediate to tls.crt"));
  }
  return absl::UnauthenticatedError(
      absl::StrCat(refused, ", or is stopping; check that the ca.crt there trusts the authority ",
                   issuer, ", and both hosts' clocks"));
}

}  // namespace

absl::Status Diagnose(const HostPort& where, const Files& files, Server server) {
  using Outcome = Trial::Outcome;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  if (files.expires <= absl::Now()) {
    return absl::UnauthenticatedError(
        absl::StrCat("our certificate expired at ", TimeText(files.expires),
                     "; renew it with `rdmactl cert issue` or your own issuer"));
  }
  if (server == Server::kDaemon) RDMAD_RETURN_IF_ERROR(ReadIdentity(files.chain).status());
  RDMAD_ASSIGN_OR_RETURN(const SslContext context, NewSslContext(files));
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor socket, Dial(where, deadline));

  const std::string who = "the server at " + ToString(where);
  Trial trial(*context, where.host, std::move(socket), deadline);
  SSL* ssl = trial.ssl();
  Outcome outcome = trial.Run([&] { return SSL_connect(ssl); });
  const X509* theirs = sk_X509_value(SSL_get_peer_cert_chain(ssl), 0);
  if (theirs != nullptr) {
    RDMAD_RETURN_IF_ERROR(ExplainServerChain(who, *theirs, SSL_get_verify_result(ssl)));
    RDMAD_RETURN_IF_ERROR(CheckServer(where, ToPem(*theirs), server));
  }
  if (outcome == Outcome::kDone) {
    const unsigned char* protocol = nullptr;
    unsigned int size = 0;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    if (size == 0) {
      return absl::UnavailableError(who + " speaks TLS, but not gRPC; check the port");
    }
    // In TLS 1.3 a server judges our certificate only now. If it agrees, it answers this.
    constexpr char kPreface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0";
    SSL_write(ssl, kPreface, sizeof kPreface - 1);
    char answer = 0;
    outcome = trial.Run([&] { return SSL_read(ssl, &answer, 1); });
  }
  if (outcome == Outcome::kDone) return absl::OkStatus();
  if (outcome == Outcome::kSilent) {
    return absl::UnavailableError(
        who + " did not answer the TLS handshake; check the port, and that it is not suspended");
  }
  if (theirs != nullptr) return ExplainRefusal(who, *context);
  return absl::UnavailableError(absl::StrCat(
      who, " does not speak TLS (", outcome == Outcome::kClosed ? "it hung up" : trial.reason(),
      "); check the port, and that the server is set up for TLS"));
}

}  // namespace rdmad::tls
