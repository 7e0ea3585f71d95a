#include "server/rpc/listener.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cstring>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/bound_sockets.h"
#include "common/os/errors.h"

namespace rdmad::rpc {
namespace {

// Invalid, with errno set, on failure.
os::Descriptor ListenOn(const addrinfo& address) {
  const std::string name =
      "tcp " + std::string(reinterpret_cast<char*>(address.ai_addr), address.ai_addrlen);
  if (os::Descriptor inherited = os::TakeInheritedSocket(name); inherited.valid()) return inherited;
  os::Descriptor made(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto set = [&](int level, int name, int value) {
    return setsockopt(made.get(), level, name, &value, sizeof value) == 0;
  };
  if (!made.valid() || !set(SOL_SOCKET, SO_REUSEADDR, 1) || !set(SOL_TCP, TCP_NODELAY, 1) ||
      (address.ai_family == AF_INET6 && !set(SOL_IPV6, IPV6_V6ONLY, 0)) ||
      bind(made.get(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(made.get(), SOMAXCONN) != 0) {
    return {};
  }
  os::NoteBoundSocket(name, made);
  return made;
}

absl::StatusOr<std::vector<os::Descriptor>> ListenOnHost(const std::string& host,
                                                         const tls::HostPort& where,
                                                         const std::string& flag) {
  const std::string failure = "cannot listen on " + Quote(ToString(where)) + ": ";
  const std::string remedy =
      "; give " + flag + " an address of this host, or 0.0.0.0 for all, and a port above 1023";
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(host.c_str(), std::to_string(where.port).c_str(), &hints, &first)) {
    return absl::UnavailableError(failure + gai_strerror(error) + remedy);
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<os::Descriptor> sockets;
  std::vector<std::string_view> bound;  // /etc/hosts may list one twice.
  for (const addrinfo* address = first; address != nullptr; address = address->ai_next) {
    const std::string_view bytes(reinterpret_cast<char*>(address->ai_addr), address->ai_addrlen);
    if (std::ranges::count(bound, bytes) != 0) continue;
    bound.push_back(bytes);
    if (os::Descriptor made = ListenOn(*address); made.valid()) {
      sockets.push_back(std::move(made));
    } else if (errno == EADDRINUSE) {
      return absl::AlreadyExistsError(absl::StrCat(
          failure, "the port is in use; stop what holds it, or give ", flag, " another"));
    }
  }
  if (sockets.empty()) return absl::UnavailableError(failure + std::strerror(errno) + remedy);
  return sockets;
}

}  // namespace

absl::StatusOr<std::vector<os::Descriptor>> ListenOnTcp(const tls::HostPort& where,
                                                        const std::string& flag) {
  if (where.host != "0.0.0.0" && where.host != "::") return ListenOnHost(where.host, where, flag);
  // Either means every address of both families, if the host has IPv6.
  auto sockets = ListenOnHost("::", where, flag);
  if (!absl::IsUnavailable(sockets.status())) return sockets;
  return ListenOnHost("0.0.0.0", where, flag);
}

absl::StatusOr<std::vector<os::Descriptor>> ListenForMetrics(const tls::HostPort& where) {
  return where.host == "0.0.0.0" ? ListenOnHost(where.host, where, "--metrics")
                                 : ListenOnTcp(where, "--metrics");
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(std::vector<os::Descriptor> sockets,
                                                          Accepted accepted) {
  std::unique_ptr<Listener> self(new Listener);
  RDMAD_ASSIGN_OR_RETURN(self->poller_, os::Poller::Create());
  for (const os::Descriptor& socket : sockets)
    RDMAD_RETURN_IF_ERROR(self->poller_.Add(socket.get(), socket.get()));
  self->sockets_ = std::move(sockets);
  self->accepted_ = std::move(accepted);
  self->thread_ = std::jthread(std::bind_front(&Listener::Serve, self.get()));
  return self;
}

void Listener::Serve(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { poller_.Interrupt(); });
  while (!stop.stop_requested()) {
    for (const epoll_event& event : poller_.Wait(-1)) {
      if (event.data.u64 != os::Poller::kInterrupted) Accept(static_cast<int>(event.data.u64));
    }
  }
}

void Listener::Accept(int socket) {
  os::Descriptor connection(accept4(socket, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection.valid() && (errno == EAGAIN || errno == ECONNABORTED)) return;
  const absl::Status status = connection.valid() ? accepted_(std::move(connection))
                                                 : os::LastError("cannot accept a client");
  if (!std::exchange(failing_, !status.ok()) && failing_)
    spdlog::error("{}", std::string(status.message()));
  // The socket stays readable, and would otherwise keep this thread spinning.
  if (failing_) std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

}  // namespace rdmad::rpc
