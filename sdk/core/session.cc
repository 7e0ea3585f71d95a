#include "sdk/core/session.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "common/os/packets.h"
#include "common/os/run_directory.h"
#include "sdk/core/explain.h"
#include "sdk/core/monitor.h"
#include "sdk/core/progress_thread.h"
#include "sdk/core/status_codes.h"

namespace rdmad::core {
namespace {

constexpr std::chrono::seconds kReplyTimeout{30};

os::Descriptor NewSocket() {
  return os::Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

Error ConnectSocket(int socket, const std::string& directory) {
  if (socket < 0) return ResourcesError("make a socket");
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string path = directory + os::kAttachSocket;
  if (path.size() >= sizeof address.sun_path) {
    return {RDMAD_INVALID_ARGUMENT,
            "the path of a socket in " + Quote(directory) +
                " is longer than 107 bytes; choose a shorter run directory"};
  }
  path.copy(address.sun_path, path.size());
  if (connect(socket, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return {};
  if (errno == EAGAIN) return NoAnswerError(directory);  // Its backlog is full.
  if (errno == EACCES || errno == EPERM) {
    return {RDMAD_PERMISSION_DENIED,
            "user " + std::to_string(geteuid()) + " has no permission to use the daemon in " +
                Quote(directory) + "; join the group that owns its sockets, or use sudo"};
  }
  return {RDMAD_NOT_RUNNING,
          "the daemon is not running in " + Quote(directory) +
              "; start `rdmad`, or name its run directory with --run-dir or RDMAD_RUN_DIR"};
}

// Gives what recvmsg does.
ssize_t ReadReply(int socket, Reply& reply) {
  std::array<char, rings::kMaxAttachReplyBytes> body;
  std::array<iovec, 2> parts{{{&reply.head, sizeof reply.head}, {body.data(), body.size()}}};
  const ssize_t size = os::ReceivePacket(socket, parts, reply.descriptors);
  if (size <= 0) return size;
  reply.head.text.back() = '\0';
  reply.body.assign(body.data(), size - std::min<size_t>(size, sizeof reply.head));
  if (reply.head.code != 0)
    reply.error = {StatusOfGrpcCode(reply.head.code), reply.head.text.data()};
  return size;
}

struct SharedSessions {
  std::mutex mutex;
  // A session has the rights of the user who opened it.
  std::map<std::pair<uid_t, std::string>, std::weak_ptr<Session>> sessions;
};

}  // namespace

Error Reply::CheckDescriptors(size_t count) const {
  if (descriptors.size() >= count) return {};
  errno = EMFILE;  // The kernel drops what it cannot give us.
  return ResourcesError("take the daemon's descriptors");
}

Error Reply::Map(size_t index, size_t bytes, Mapping& mapping) const {
  if (Error missing = CheckDescriptors(index + 1)) return missing;
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptors[index].get(), 0);
  if (memory == MAP_FAILED) return ResourcesError("map the daemon's memory");
  mapping = {static_cast<std::byte*>(memory), Unmapper{bytes}};
  return {};
}

std::string DefaultRunDirectory() {
  std::string own = os::DaemonRunDirectory();
  if (own == os::kSystemRunDirectory || own == os::Environment("RDMAD_RUN_DIR")) return own;
  // Anybody can make a folder in /tmp, so it counts only if it is ours.
  struct stat status {};
  const bool ours = lstat(own.c_str(), &status) == 0 && status.st_uid == geteuid();
  return ours && !CheckDaemon(own) ? own : os::kSystemRunDirectory;
}

Error CheckDaemon(const std::string& run_directory) {
  return ConnectSocket(PrivateSocket(NewSocket).get(), run_directory);
}

Error Session::Connect(const std::string& run_directory, std::shared_ptr<Session>& session) {
  session.reset(new Session(NewSocket, run_directory));
  if (Error error = ConnectSocket(session->descriptor(), run_directory)) return error;
  return session->Start();
}

Error Session::Shared(const std::string& run_directory, std::shared_ptr<Session>& session) {
  auto& shared = OfThisProcess<SharedSessions>();
  const std::lock_guard lock(shared.mutex);
  std::erase_if(shared.sessions, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<Session>& known = shared.sessions[{geteuid(), run_directory}];
  session = known.lock();
  if (session != nullptr && !session->Check()) return {};
  Error error = Connect(run_directory, session);
  if (!error) known = session;
  return error;
}

Error Session::Adopt(os::Descriptor socket, std::shared_ptr<Session>& session) {
  session.reset(new Session([&] { return std::move(socket); }, ""));
  return session->Start();
}

Session::~Session() {
  ProgressThread::Get().Unwatch(descriptor());
  shutdown(descriptor(), SHUT_RDWR);  // A child of vfork() may hold it for a moment.
}

Error Session::Start() {
  if (Error error = ProgressThread::Get().Start()) return error;
  const rings::AttachRequest hello;
  send(descriptor(), &hello, sizeof hello, MSG_NOSIGNAL);  // The reader finds out if this fails.
  return ProgressThread::Get().Watch(descriptor(), [weak = weak_from_this()] {
    if (const std::shared_ptr<Session> session = weak.lock()) session->OnReadable();
  });
}

void Session::Request(rings::AttachRequest request, Callback callback,
                      std::span<const std::byte> body, os::Descriptor file) {
  const std::lock_guard lock(mutex_);
  request.id = ++last_id_;
  callbacks_[request.id] = std::move(callback);
  if (ended_) {
    // Not on this thread, which may hold a lock that the callback takes.
    return ProgressThread::Get().Schedule({}, [self = shared_from_this()] { self->End({}); });
  }
  std::string packet(reinterpret_cast<char*>(&request), sizeof request);
  packet.append(reinterpret_cast<const char*>(body.data()), body.size());
  (request.kind == rings::AttachKind::kAwaitPeer ? unsent_lookups_ : unsent_)
      .push_back({request.id, std::move(packet), std::move(file)});
  SendQueued();
}

void Session::SendQueued() {
  SendFrom(unsent_, under_way_);
  SendFrom(unsent_lookups_, lookups_under_way_);
}

void Session::SendFrom(Queue& queue, std::set<uint64_t>& under_way) const {
  for (; !queue.empty() && under_way.size() < rings::kMaxAttachRequests / 2; queue.pop_front()) {
    const auto& [id, packet, file] = queue.front();
    const int passed = file.get();
    if (!os::TrySendPacket(descriptor(), std::as_bytes(std::span(packet)),
                           std::span(&passed, file.valid() ? 1 : 0)))
      return;
    under_way.insert(id);
  }
}

void Session::WakeAtEnd(std::weak_ptr<Monitor> monitor) {
  const std::lock_guard lock(mutex_);
  if (sleepers_.size() == sleepers_.capacity())
    std::erase_if(sleepers_, [](const auto& each) { return each.expired(); });
  sleepers_.push_back(std::move(monitor));
}

Reply Session::Call(const rings::AttachRequest& request) {
  const auto promise = std::make_shared<std::promise<Reply>>();
  std::future<Reply> reply = promise->get_future();
  Request(request, [promise](Reply& answer) { promise->set_value(std::move(answer)); });
  if (reply.wait_for(kReplyTimeout) == std::future_status::ready) return reply.get();
  return {NoAnswerError(run_directory_)};
}

Error Session::AwaitGreeting() {
  if (greeted_.wait_for(kReplyTimeout) != std::future_status::ready) {
    return NoAnswerError(run_directory_);
  }
  return ended_ ? EndError() : Error();
}

void Session::OnReadable() {
  while (!ended_) {
    Reply reply;
    const ssize_t size = ReadReply(descriptor(), reply);
    if (size > 0) {
      OnReply(reply);
    } else if (size < 0 && errno == EAGAIN) {
      return ProgressThread::Get().WatchAgain(descriptor());
    } else if (size == 0 || errno != ECONNRESET) {  // A reset comes before the last replies.
      End({});
    }
  }
}

void Session::OnReply(Reply& reply) {
  // A reply without an id answers the hello, or says why the daemon ends the session.
  if (reply.head.id == 0 && reply.error) {
    if (reply.head.code == kFailedPrecondition) reply.error.status = RDMAD_VERSION_MISMATCH;
    return End(reply.error);
  }
  std::unique_lock lock(mutex_);
  if (reply.head.id == 0 && token_.empty()) {
    token_ = reply.head.text.data();
    if (!token_.empty()) greeting_.set_value();
  }
  const auto answered = callbacks_.extract(reply.head.id);
  under_way_.erase(reply.head.id);
  lookups_under_way_.erase(reply.head.id);
  SendQueued();
  lock.unlock();
  if (answered && answered.mapped()) answered.mapped()(reply);
}

void Session::End(Error error) {
  std::unique_lock lock(mutex_);
  if (!ended_.exchange(true)) {
    refusal_ = std::move(error);
    shutdown(descriptor(), SHUT_RDWR);
    if (token_.empty()) greeting_.set_value();
  }
  unsent_.clear();
  unsent_lookups_.clear();
  const std::map<uint64_t, Callback> unanswered = std::exchange(callbacks_, {});
  const std::vector<std::weak_ptr<Monitor>> sleepers = std::exchange(sleepers_, {});
  lock.unlock();
  for (const std::weak_ptr<Monitor>& each : sleepers) {
    if (const std::shared_ptr<Monitor> monitor = each.lock()) monitor->Callback([] {})();
  }
  for (const auto& [id, callback] : unanswered) {
    Reply reply{EndError()};
    if (callback) callback(reply);
  }
}

Error Session::Check() const {
  if (inherited()) return ForkedError();
  pollfd hung_up{.fd = descriptor(), .events = POLLRDHUP};
  return poll(&hung_up, 1, 0) > 0 ? EndError() : Error();
}

Error Session::EndError() const {
  if (closed_) return {RDMAD_CLOSED, "the session is closed; open another"};
  const std::lock_guard lock(mutex_);
  return refusal_ ? refusal_ : DaemonGoneError(run_directory_);
}

void Session::Close() {
  closed_ = true;
  shutdown(descriptor(), SHUT_RDWR);
}

}  // namespace rdmad::core
