// gRPC over TCP, always with mutual TLS.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/tls/files.h"

namespace grpc {
class Channel;
class ChannelArguments;
class ServerCredentials;
}  // namespace grpc

namespace rdmad::tls {

// For a program's start. gRPC's threads outlive main, so OpenSSL must not clean up under them.
void KeepOpenSslAtExit();

struct HostPort {
  std::string host;  // A name or an address, without brackets.
  uint16_t port = 0;
};

// HOST:PORT or [IPv6]:PORT, as people type it. `what` starts an error, as in "--listen".
absl::StatusOr<HostPort> ParseHostPort(const std::string& what, std::string_view text);
std::string ToString(const HostPort& where);

// Demands a client certificate. Each handshake uses what `files` has then.
std::shared_ptr<grpc::ServerCredentials> ListenerCredentials(std::shared_ptr<WatchedFiles> files);

// What a server's certificate must show, besides its issuer and its host name.
enum class Server : uint8_t {
  kDaemon,  // The role of a node or an admin.
  kAny,
};

// Does not wait for the network. It uses no proxy and shares no connection or back-off with another
// channel. To use newer files, open another.
std::shared_ptr<grpc::Channel> OpenChannel(const HostPort& where, const Files& files, Server server,
                                           grpc::ChannelArguments arguments);

// gRPC does not say why a connection failed. This makes a handshake of its own with the same
// server, for at most two seconds, and gives the cause and the remedy: nobody listens, it does not
// speak TLS, or either end's certificate is expired, foreign, of the wrong role or for another
// host. OK if it finds nothing wrong.
absl::Status Diagnose(const HostPort& where, const Files& files, Server server);

// gRPC writes a line to standard error for each failed handshake, also a stranger's. After this it
// gives `sink` at most one line every ten seconds, from any thread. Null drops them all. It is for
// the whole process, so call it from main().
void RedirectGrpcLog(void (*sink)(const std::string& line));

}  // namespace rdmad::tls
