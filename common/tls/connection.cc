#include "common/tls/connection.h"

#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/version_info.h>
#include <openssl/crypto.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/tls/server_check.h"
#include "common/tls/words.h"

#define RDMAD_GRPC_VERSION (GRPC_CPP_VERSION_MAJOR * 1'000 + GRPC_CPP_VERSION_MINOR)
#if RDMAD_GRPC_VERSION >= 1'065  // It logs through Abseil.
#include <grpc/credentials.h>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace rdmad::tls {
namespace {

// gRPC asks it before each handshake of one port.
struct ConfigFetcher {
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self, grpc_ssl_server_certificate_config** config) {
    auto& [files, in_use, mutex] = *static_cast<ConfigFetcher*>(self);
    const std::lock_guard lock(mutex);
    Files current = files->Current();
    if (current == in_use) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    in_use = std::move(current);
    const grpc_ssl_pem_key_cert_pair pair{in_use.key.c_str(), in_use.chain.c_str()};
    *config = grpc_ssl_server_certificate_config_create(in_use.authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  std::shared_ptr<WatchedFiles> files;
  Files in_use;
  std::mutex mutex;
};

// gRPC's own file watcher polls, and gives up the last good files when it meets broken ones.
class ReloadingCredentials final : public grpc::ServerCredentials {
 public:
#if RDMAD_GRPC_VERSION >= 1'064
  ReloadingCredentials() : ServerCredentials(nullptr) {}
#endif

  std::shared_ptr<WatchedFiles> files;

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {
    std::abort();  // Handlers check a call's auth context themselves.
  }

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    auto* fetcher = new ConfigFetcher{files};
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, ConfigFetcher::Fetch,
            fetcher));
    // The port outlives this object. A processor that processes nothing is the one way to have
    // gRPC free the fetcher with it.
    grpc_server_credentials_set_auth_metadata_processor(
        credentials, {.destroy = [](void* self) { delete static_cast<ConfigFetcher*>(self); },
                      .state = fetcher});
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }
};

// Runs within the handshake, after OpenSSL has verified the chain.
class ServerVerifier final : public grpc::experimental::ExternalCertificateVerifier {
 public:
  using Request = grpc::experimental::TlsCustomVerificationCheckRequest;

  ServerVerifier(HostPort where, Server server) : where_(std::move(where)), server_(server) {}

  bool Verify(Request* request, std::function<void(grpc::Status)> /*later*/,
              grpc::Status* result) override {
    const grpc::string_ref pem = request->peer_cert();
    const absl::Status status = CheckServer(where_, {pem.begin(), pem.end()}, server_);
    if (!status.ok()) *result = {grpc::UNAUTHENTICATED, std::string(status.message())};
    return true;
  }
  void Cancel(Request* /*request*/) override {}

 private:
  const HostPort where_;
  const Server server_;
};

std::atomic<void (*)(const std::string&)> log_sink;

void OnGrpcLog(std::string_view message) {
  static std::mutex mutex;
  static std::chrono::steady_clock::time_point quiet_until;
  static uint64_t dropped = 0;
  const auto sink = log_sink.load();
  if (sink == nullptr) return;
  const std::lock_guard lock(mutex);
  const auto now = std::chrono::steady_clock::now();
  // The reason for an abort must get through.
  if (now < quiet_until && !message.starts_with("assertion failed")) {
    ++dropped;
    return;
  }
  quiet_until = now + std::chrono::seconds(10);
  sink(absl::StrCat("gRPC: ", Quote(message),
                    dropped > 0 ? absl::StrCat(" (after ", dropped, " lines left out)") : ""));
  dropped = 0;
}

}  // namespace

absl::StatusOr<HostPort> ParseHostPort(const std::string& what, std::string_view text) {
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError(
        absl::StrCat(what, " ", Quote(text), " ", why,
                     "; write HOST:PORT, as in node1:7471, 10.0.0.1:7471 or [fd00::1]:7471"));
  };
  const std::string bare(absl::StripAsciiWhitespace({text.data(), text.size()}));
  if (bare.find("://") != std::string::npos) return refuse("is a URL");
  const size_t colon = bare.rfind(':');
  if (colon == std::string::npos || bare.ends_with(']')) return refuse("has no port");
  const std::string host = bare.substr(0, colon);
  if (host.empty()) return refuse("has no host (to listen on every address, that is 0.0.0.0)");
  if (host.find(':') != std::string::npos && !host.starts_with('[')) {
    return refuse("has several colons, and no brackets around an IPv6 address");
  }
  uint32_t port = 0;
  if (!absl::SimpleAtoi(bare.substr(colon + 1), &port) || port == 0 || port > UINT16_MAX) {
    return refuse("has no port from 1 to 65535");
  }
  std::optional<std::string> normal = NormalHost(host);
  if (!normal) return refuse("has no valid host name or address");
  return HostPort{*std::move(normal), static_cast<uint16_t>(port)};
}

std::string ToString(const HostPort& where) {
  return where.host.find(':') == std::string::npos
             ? absl::StrCat(where.host, ":", where.port)
             : absl::StrCat("[", where.host, "]:", where.port);
}

std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(std::shared_ptr<WatchedFiles> files) {
  auto credentials = std::make_shared<ReloadingCredentials>();
  credentials->files = std::move(files);
  return credentials;
}

std::shared_ptr<grpc::Channel> OpenChannel(const HostPort& where, const Files& files, Server server,
                                           grpc::ChannelArguments arguments) {
  namespace api = grpc::experimental;
  const auto verifier = api::ExternalCertificateVerifier::Create<ServerVerifier>(where, server);
  api::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(std::make_shared<api::StaticDataCertificateProvider>(
      files.authorities, std::vector<api::IdentityKeyCertPair>{{files.key, files.chain}}));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  options.set_verify_server_certs(true);
  options.set_certificate_verifier(verifier);
  options.set_check_call_host(false);  // The verifier has checked the one host that calls name.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("dns:///" + ToString(where), api::TlsCredentials(options),
                                   arguments);
}

void KeepOpenSslAtExit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

void RedirectGrpcLog(void (*sink)(const std::string& line)) {
  log_sink = sink;
#if RDMAD_GRPC_VERSION >= 1'065
  struct Redirection : absl::LogSink {
    Redirection() {
      absl::InitializeLog();
      absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
      absl::AddLogSink(this);
    }
    void Send(const absl::LogEntry& entry) override {
      if (entry.log_severity() == absl::LogSeverity::kError) OnGrpcLog(entry.text_message());
    }
  };
  [[maybe_unused]] static const auto* const redirection = new Redirection;
#else
  gpr_set_log_function([](gpr_log_func_args* entry) { OnGrpcLog(entry->message); });
#endif
}

}  // namespace rdmad::tls
