#include "dataplane/device/soft/rc_dialler.h"

#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/os/bound_sockets.h"
#include "common/os/errors.h"
#include "dataplane/device/soft/wire.h"

namespace rdmad::device::soft {
namespace {

using namespace std::chrono_literals;

// Anybody can connect, so few may wait, and briefly.
constexpr size_t kMostCallers = 32;
constexpr auto kPatience = 1000ms;
// About as long as an adapter tries before it fails a send.
constexpr auto kLongestSilence = 1500ms;

os::Descriptor NewTcpSocket(const Gid& local) {
  return os::Descriptor(
      socket(local.IsIpv4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool SetNumber(const os::Descriptor& socket, int level, int name, int value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

// An accepted socket has its listener's.
bool SetTcpOptions(const os::Descriptor& socket) {
  return SetNumber(socket, SOL_TCP, TCP_NODELAY, 1) &&
         SetNumber(socket, SOL_TCP, TCP_USER_TIMEOUT, kLongestSilence.count());
}

// TCP keeps the two ECN bits for itself.
bool SetTrafficClass(const os::Descriptor& socket, const Route& route) {
  return route.source.IsIpv4() ? SetNumber(socket, SOL_IP, IP_TOS, route.traffic_class)
                               : SetNumber(socket, SOL_IPV6, IPV6_TCLASS, route.traffic_class);
}

bool AwaitEvent(const os::Descriptor& socket, int16_t event, os::Clock::time_point give_up) {
  pollfd watched{socket.get(), event};
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(give_up - os::Clock::now());
  errno = ETIMEDOUT;
  return left.count() > 0 && poll(&watched, 1, static_cast<int>(left.count())) == 1;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RcDialler>> RcDialler::Start(Counters& counters) {
  std::unique_ptr<RcDialler> self(new RcDialler(counters));
  RDMAD_ASSIGN_OR_RETURN(self->poller_, os::Poller::Create());
  self->thread_ = std::thread(&RcDialler::Listen, self.get());
  pthread_setname_np(self->thread_.native_handle(), "rdmad-tcp");
  return self;
}

absl::Status RcDialler::ListenOn(const LocalAddress& local) {
  const std::string name = absl::StrCat("roce tcp ", ToIpString(local.gid), " ",
                                        local.gid.IsLinkLocal() ? local.interface_index : 0);
  if (os::Descriptor inherited = os::TakeInheritedSocket(name); inherited.valid()) {
    const std::lock_guard lock(mutex_);
    listeners_[local.gid.bytes] = std::move(inherited);
    return absl::OkStatus();
  }
  os::Descriptor listener = NewTcpSocket(local.gid);
  const auto address = SocketAddress::From(local.gid, kRocePort, local.interface_index);
  // With that low mark, a caller's socket is readable only once its whole hello is there.
  if (!listener.valid() || !SetTcpOptions(listener) ||
      !SetNumber(listener, SOL_SOCKET, SO_REUSEADDR, 1) ||
      !SetNumber(listener, SOL_SOCKET, SO_RCVLOWAT, sizeof(Hello)) ||
      bind(listener.get(), &address.any, address.size()) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return os::LastError(
        absl::StrCat("cannot listen on TCP port ", kRocePort, " of ", ToIpString(local.gid)));
  }
  const std::lock_guard lock(mutex_);
  RDMAD_RETURN_IF_ERROR(poller_.Add(listener.get(), listener.get()));
  os::NoteBoundSocket(name, listener);
  listeners_[local.gid.bytes] = std::move(listener);
  return absl::OkStatus();
}

void RcDialler::TakeOver() {
  const std::lock_guard lock(mutex_);
  // It fails for one of our own, which is there already.
  for (const auto& [gid, listener] : listeners_)
    poller_.Add(listener.get(), listener.get()).IgnoreError();
}

void RcDialler::StopListeningOn(const Gid& gid) {
  const std::lock_guard lock(mutex_);
  listeners_.erase(gid.bytes);
}

RcDialler::~RcDialler() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  poller_.Interrupt();
  thread_.join();
}

void RcDialler::Expect(uint32_t qpn, const Connection& connection, Adopt adopt) {
  const std::lock_guard lock(mutex_);
  expected_[qpn] = {connection, std::move(adopt)};
}

void RcDialler::Forget(uint32_t qpn) {
  const std::lock_guard lock(mutex_);
  expected_.erase(qpn);
}

absl::StatusOr<os::Descriptor> RcDialler::Dial(uint32_t qpn, const Connection& connection) {
  const Route& route = connection.route;
  const uint32_t interface_index = if_nametoindex(route.netdev.c_str());
  os::Descriptor socket = NewTcpSocket(route.source);
  const auto from = SocketAddress::From(route.source, 0, interface_index);
  if (!socket.valid() || !SetTcpOptions(socket) || !SetTrafficClass(socket, route) ||
      (connection.narrow &&
       !SetNumber(socket, SOL_TCP, TCP_MAXSEG, static_cast<int>(connection.mtu))) ||
      !SetNumber(socket, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1) ||
      bind(socket.get(), &from.any, from.size()) != 0) {
    return os::LastError("cannot open a TCP socket");
  }
  const auto to = SocketAddress::From(route.destination, kRocePort, interface_index);
  const Hello hello{qpn, connection.qpn, connection.secret};
  const auto give_up = os::Clock::now() + kPatience;
  const bool heard = (connect(socket.get(), &to.any, to.size()) == 0 || errno == EINPROGRESS) &&
                     AwaitEvent(socket, POLLOUT, give_up) &&
                     send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello &&
                     AwaitEvent(socket, POLLIN, give_up);
  if (!heard) {
    absl::Status problem = absl::UnavailableError(
        absl::StrCat(os::LastError(absl::StrCat("cannot reach its TCP port ", kRocePort)).message(),
                     "; large messages take UDP, which is slower, until that port is open"));
    const std::lock_guard lock(mutex_);
    counters_.Add(Counter::kTcpUnreachable);
    return problem;
  }
  char answer = 0;
  if (recv(socket.get(), &answer, 1, 0) == 1) return socket;
  return absl::UnavailableError("the other end no longer expects that connection");
}

void RcDialler::Listen() {
  while (!stopping_) {
    for (const epoll_event& event : poller_.Wait(callers_.empty() ? -1 : kPatience.count() / 4)) {
      const auto is_ready = [&](const Caller& each) {
        return std::cmp_equal(each.socket.get(), event.data.u64);
      };
      if (const auto caller = std::ranges::find_if(callers_, is_ready); caller != callers_.end()) {
        Screen(caller);
      } else {
        Accept(event.data.u64);
      }
    }
    while (callers_.size() > kMostCallers ||
           (!callers_.empty() && callers_.front().give_up <= os::Clock::now())) {
      Screen(callers_.begin());
    }
  }
}

void RcDialler::Accept(uint64_t listener) {
  std::unique_lock lock(mutex_);
  // It may have closed since its event.
  const auto found = std::ranges::find_if(
      listeners_, [&](const auto& each) { return std::cmp_equal(each.second.get(), listener); });
  if (found == listeners_.end()) return;
  SocketAddress address{};
  socklen_t size = sizeof address;
  os::Descriptor socket(
      accept4(found->second.get(), &address.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  lock.unlock();
  if (socket.valid() && poller_.Add(socket.get(), socket.get()).ok()) {
    callers_.push_back({std::move(socket), address.gid(), os::Clock::now() + kPatience});
  } else if (errno != EAGAIN && errno != ECONNABORTED) {
    std::this_thread::sleep_for(100ms);  // The listener stays readable, and we would spin.
  }
}

void RcDialler::Screen(std::list<Caller>::iterator place) {
  Caller caller = std::move(*place);
  callers_.erase(place);
  poller_.Remove(caller.socket.get());
  Hello hello;
  const bool spoke = recv(caller.socket.get(), &hello, sizeof hello, 0) == sizeof hello;
  const std::lock_guard lock(mutex_);
  const auto found = expected_.find(hello.to_qpn);
  const Connection* wanted =
      spoke && found != expected_.end() ? &found->second.connection : nullptr;
  if (wanted == nullptr || wanted->secret != hello.secret || wanted->qpn != hello.from_qpn ||
      wanted->route.destination != caller.address ||
      !SetNumber(caller.socket, SOL_SOCKET, SO_RCVLOWAT, 1) ||
      !SetTrafficClass(caller.socket, wanted->route) ||
      send(caller.socket.get(), "", 1, MSG_NOSIGNAL) != 1) {
    return counters_.Add(Counter::kDropStrayConnection);
  }
  expected_.extract(found).mapped().adopt(std::move(caller.socket));
}

}  // namespace rdmad::device::soft
