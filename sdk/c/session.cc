#include "sdk/c/session.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <string>

#include "common/os/run_directory.h"
#include "sdk/c/error.h"

namespace rdmad::c {
namespace {

constexpr int kReplyTimeoutMs = 30'000;
// gRPC's status codes, which replies carry.
constexpr int kNotFoundCode = 5;
constexpr int kPermissionDeniedCode = 7;
constexpr int kFailedPreconditionCode = 9;

using Descriptors = std::array<os::Descriptor, 2>;

int Connect(const PrivateSocket& socket, std::string_view directory) {
  const std::string_view name = os::kAttachSocket;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (directory.size() + name.size() >= sizeof address.sun_path) {
    return Fail(RDMAD_INVALID_ARGUMENT,
                {"the path of a socket in \"", directory,
                 "\" is longer than 107 bytes; choose a shorter run directory"});
  }
  if (socket.get() < 0) return FailForResources("make a socket");
  name.copy(address.sun_path + directory.copy(address.sun_path, directory.size()), name.size());
  if (TEMP_FAILURE_RETRY(
          connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address)) == 0) {
    return RDMAD_OK;
  }
  if (errno == EACCES || errno == EPERM) {
    return Fail(RDMAD_PERMISSION_DENIED,
                {"user ", std::to_string(geteuid()), " has no permission to use the daemon in \"",
                 directory, "\"; join the group that owns its sockets, or use sudo"});
  }
  return Fail(RDMAD_NOT_RUNNING,
              {"the daemon is not running in \"", directory,
               "\"; start `rdmad`, or name its run directory with --run-dir or RDMAD_RUN_DIR"});
}

int CheckUsable(const rdmad_session* session) {
  if (session == nullptr) return Fail(RDMAD_INVALID_ARGUMENT, {"the session is null; open one"});
  if (session->lineage.inherited()) return FailForked();
  if (session->closed) return Fail(RDMAD_CLOSED, {"the session is closed; open another"});
  return RDMAD_OK;
}

int FailSessionEnded(const rdmad_session& session) {
  const int unusable = CheckUsable(&session);
  return unusable != RDMAD_OK ? unusable : FailDaemonGone(session.run_directory.data());
}

// False at the end of the connection.
bool ReadReply(int socket, rings::AttachReply& reply, Descriptors& descriptors) {
  iovec data{&reply, sizeof reply};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int[2]))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) <= 0) return false;
  reply.text.back() = '\0';
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return true;
  std::array<int, 2> received{-1, -1};
  std::memcpy(received.data(), CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
  descriptors = {os::Descriptor(received[0]), os::Descriptor(received[1])};
  return true;
}

rdmad_status StatusOf(rings::AttachKind kind, int code) {
  if (code == kNotFoundCode) return RDMAD_NOT_FOUND;
  if (code == kPermissionDeniedCode) return RDMAD_PERMISSION_DENIED;
  const bool version = kind == rings::AttachKind::kHello && code == kFailedPreconditionCode;
  return version ? RDMAD_VERSION_MISMATCH : RDMAD_INVALID_ARGUMENT;
}

int Ask(rdmad_session& session, const rings::AttachRequest& request, rings::AttachReply& reply,
        Descriptors& descriptors) {
  const std::lock_guard lock(session.mutex);
  const int socket = session.socket.get();
  if (send(socket, &request, sizeof request, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    return FailSessionEnded(session);
  }
  pollfd readable{.fd = socket, .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, kReplyTimeoutMs)) < 1) {
    shutdown(socket, SHUT_RDWR);  // A late reply would be taken for the next request's.
    return Fail(RDMAD_TIMED_OUT,
                {"the daemon in \"", session.run_directory.data(),
                 "\" did not answer in time; check that it is not suspended, and see its log"});
  }
  if (!ReadReply(socket, reply, descriptors)) return FailSessionEnded(session);
  return reply.code == 0 ? RDMAD_OK : Fail(StatusOf(request.kind, reply.code), {reply.text.data()});
}

std::string FindRunDirectory() {
  std::string own = os::DaemonRunDirectory();
  if (own == os::kSystemRunDirectory || own == os::Environment("RDMAD_RUN_DIR")) return own;
  // Anybody can make a folder in /tmp, so it counts only if it is ours.
  struct stat status {};
  const bool ours = lstat(own.c_str(), &status) == 0 && status.st_uid == geteuid();
  return ours && rdmad_daemon_check(own.c_str()) == RDMAD_OK ? own : os::kSystemRunDirectory;
}

const char* OrDefault(const char* directory) {
  return directory != nullptr && *directory != '\0' ? directory : rdmad_default_run_directory();
}

}  // namespace

int Attach(rdmad_session* session, rings::AttachKind kind, uint64_t handle, Attached& attached) {
  if (const int status = CheckUsable(session)) return status;
  Descriptors descriptors;
  if (const int status =
          Ask(*session, {.kind = kind, .handle = handle}, attached.reply, descriptors)) {
    return status;
  }
  if (!descriptors[kind == rings::AttachKind::kCompletionQueue ? 1 : 0].valid()) {
    errno = EMFILE;  // The kernel drops what it cannot give us.
    return FailForResources("take the daemon's descriptors");
  }
  const size_t size = attached.reply.bytes;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptors[0].get(), 0);
  if (memory == MAP_FAILED) return FailForResources("map the daemon's memory");
  attached.memory = {static_cast<std::byte*>(memory), Unmapper{size}};
  attached.wake_socket = std::move(descriptors[1]);
  return RDMAD_OK;
}

}  // namespace rdmad::c

namespace c = rdmad::c;

const char* rdmad_default_run_directory() {
  thread_local std::string directory;
  directory = c::FindRunDirectory();
  return directory.c_str();
}

int rdmad_daemon_check(const char* run_directory) {
  return c::Connect(c::PrivateSocket(AF_UNIX, SOCK_SEQPACKET), c::OrDefault(run_directory));
}

int rdmad_session_open(const char* run_directory, rdmad_session** session) {
  if (session == nullptr) return c::Fail(RDMAD_INVALID_ARGUMENT, {"give a place for the session"});
  *session = nullptr;
  const std::string_view directory = c::OrDefault(run_directory);
  std::unique_ptr<rdmad_session> opened(new (std::nothrow) rdmad_session);
  if (opened == nullptr) return c::FailForResources("allocate a session");
  if (const int status = c::Connect(opened->socket, directory)) return status;
  directory.copy(opened->run_directory.data(), directory.size());

  rdmad::rings::AttachReply reply;
  c::Descriptors none;
  if (const int status = c::Ask(*opened, {}, reply, none)) return status;
  opened->token = reply.text;
  *session = opened.release();
  return RDMAD_OK;
}

const char* rdmad_session_token(const rdmad_session* session) {
  return session != nullptr ? session->token.data() : "";
}

int rdmad_session_check(const rdmad_session* session) {
  if (const int status = c::CheckUsable(session)) return status;
  pollfd ended{.fd = session->socket.get(), .events = POLLRDHUP};
  return poll(&ended, 1, 0) > 0 ? c::FailSessionEnded(*session) : RDMAD_OK;
}

int rdmad_session_descriptor(const rdmad_session* session) {
  const int status = c::CheckUsable(session);
  return status != RDMAD_OK ? status : session->socket.get();
}

void rdmad_session_close(rdmad_session* session) {
  if (session == nullptr || session->lineage.inherited()) return;
  session->closed = true;
  shutdown(session->socket.get(), SHUT_RDWR);
}

void rdmad_session_free(rdmad_session* session) {
  rdmad_session_close(session);
  delete session;
}

int rdmad_region_map(rdmad_session* session, uint64_t region, void** memory, size_t* size) {
  if (memory == nullptr || size == nullptr) {
    return c::Fail(RDMAD_INVALID_ARGUMENT, {"give places for the memory and its size"});
  }
  c::Attached attached;
  if (const int status =
          c::Attach(session, rdmad::rings::AttachKind::kMemoryRegion, region, attached)) {
    return status;
  }
  *size = attached.reply.bytes;
  *memory = attached.memory.release();
  return RDMAD_OK;
}

void rdmad_region_unmap(void* memory, size_t size) {
  if (memory != nullptr) munmap(memory, size);
}
