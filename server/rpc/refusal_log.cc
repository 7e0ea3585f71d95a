#include "server/rpc/refusal_log.h"

#include <netdb.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <mutex>
#include <set>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/tls/connection.h"

namespace rdmad::rpc {
namespace {

void LogRefusal(const std::string& address, const std::string& cause) {
  constexpr size_t kLinesAMinute = 60;
  static std::mutex mutex;
  static auto& logged = *new std::set<std::string>;
  static std::chrono::steady_clock::time_point minute_ends;
  const std::lock_guard lock(mutex);
  if (const auto now = std::chrono::steady_clock::now(); now >= minute_ends) {
    logged.clear();
    minute_ends = now + std::chrono::minutes(1);
  }
  const std::string host = address.substr(0, address.rfind(':'));
  if (logged.size() == kLinesAMinute || !logged.insert(host + " " + cause).second) return;
  spdlog::warn("refused the caller at {}: {}", address, cause);
  if (logged.size() == kLinesAMinute)
    spdlog::warn("further refusals go unlogged for up to a minute");
}

std::string AddressOfCaller(const os::Descriptor& connection) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getpeername(connection.get(), address, &size) != 0 || address->sa_family == AF_UNIX ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  // A socket that listens for both families gives IPv4 addresses with this prefix.
  return ToString(tls::HostPort{std::string(absl::StripPrefix(host.data(), "::ffff:")),
                                static_cast<uint16_t>(std::stoi(port.data()))});
}

}  // namespace

tls::RefusalWatch LogIfCertificateIsRefused(const os::Descriptor& connection) {
  return tls::RefusalWatch(std::bind_front(LogRefusal, AddressOfCaller(connection)));
}

void LogIfRefusal(const std::string& peer, const absl::Status& status) {
  if (!absl::IsPermissionDenied(status) && !absl::IsUnauthenticated(status)) return;
  if (!peer.starts_with("ipv")) return;
  LogRefusal(absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}),
             std::string(status.message()));
}

}  // namespace rdmad::rpc
