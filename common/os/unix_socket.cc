#include "common/os/unix_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/bound_sockets.h"
#include "common/os/errors.h"
#include "common/os/packets.h"

namespace rdmad::os {
namespace {

absl::StatusOr<sockaddr_un> SocketAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return absl::InvalidArgumentError(absl::StrCat("socket path ", Quote(path), " is longer than ",
                                                   sizeof address.sun_path - 1,
                                                   " bytes; choose a shorter run directory"));
  }
  std::memcpy(address.sun_path, path.data(), path.size());
  return address;
}

// By its file, since a successor may spell the path otherwise, or see it through another mount.
std::string NameOfSocketFile(const std::string& path) {
  struct stat file {};
  stat(path.c_str(), &file);
  return absl::StrCat("unix ", file.st_dev, " ", file.st_ino);
}

}  // namespace

Descriptor ConnectToUnixSocket(const std::string& path, int type) {
  const absl::StatusOr<sockaddr_un> address = SocketAddress(path);
  Descriptor connection(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (address.ok() &&
      connect(connection.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0)
    return connection;
  return {};
}

bool IsAnothersListener(const std::string& path, int type) {
  return !HasInheritedSocket(NameOfSocketFile(path)) && ConnectToUnixSocket(path, type).valid();
}

absl::StatusOr<Descriptor> ListenOnUnixSocket(const std::string& path, int type) {
  RDMAD_ASSIGN_OR_RETURN(const sockaddr_un address, SocketAddress(path));
  if (Descriptor inherited = TakeInheritedSocket(NameOfSocketFile(path)); inherited.valid())
    return inherited;
  unlink(path.c_str());
  Descriptor listener(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener.valid() ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::UnavailableError(
        std::string(LastError("cannot listen on " + Quote(path)).message()) +
        "; remove what is there, or choose another --run-dir");
  }
  NoteBoundSocket(NameOfSocketFile(path), listener);
  return listener;
}

absl::Status SendPacket(const Descriptor& socket, std::span<const std::byte> bytes,
                        std::span<const int> descriptors) {
  if (TrySendPacket(socket.get(), bytes, descriptors)) return absl::OkStatus();
  return LastError("cannot write to the attach socket");
}

absl::StatusOr<std::pair<Descriptor, Descriptor>> MakeWakeSockets() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return LastError("cannot make a wake-up socket");
  }
  return std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
}

}  // namespace rdmad::os
