#include "server/run_directory_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/run_directory.h"

namespace rdmad::server {

namespace {

absl::Status Refuse(const std::string& path, const std::string& why,
                    const std::string& flag = "--run-dir") {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot use ", flag == "--run-dir" ? "run" : "client", " directory ",
                   Quote(path), ": ", why, "; choose another with ", flag));
}

}  // namespace

absl::Status CheckRunDirectory(const std::string& path, const std::string& flag) {
  constexpr size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - sizeof os::kAttachSocket;
  if (path.size() <= kMaxBytes) return absl::OkStatus();
  return Refuse(path, absl::StrCat("a socket's folder cannot be longer than ", kMaxBytes, " bytes"),
                flag);
}

absl::Status MakeSocketDirectory(const std::string& path, const std::string& flag) {
  RDMAD_RETURN_IF_ERROR(CheckRunDirectory(path, flag));
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return Refuse(path, error.message(), flag);
  struct stat status {};
  if (geteuid() != 0 && stat(path.c_str(), &status) == 0 && status.st_uid != 0 &&
      status.st_uid != geteuid()) {
    return Refuse(path, "it belongs to another user, who could replace the sockets", flag);
  }
  return absl::OkStatus();
}

absl::StatusOr<os::Descriptor> LockRunDirectory(const std::string& path) {
  RDMAD_RETURN_IF_ERROR(MakeSocketDirectory(path, "--run-dir"));
  os::Descriptor file(
      open((path + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file.valid()) return Refuse(path, std::strerror(errno));
  // This kind of lock goes with the descriptor to a successor, but does not tell its holder.
  struct flock lock {
    .l_type = F_WRLCK
  };
  if (fcntl(file.get(), F_OFD_SETLK, &lock) == 0) {
    SignLock(file);
    return file;
  }
  if (errno != EAGAIN && errno != EACCES) return Refuse(path, std::strerror(errno));
  fcntl(file.get(), F_OFD_GETLK, &lock);
  if (lock.l_pid <= 0) std::ifstream(path + "/lock") >> lock.l_pid;
  return absl::AlreadyExistsError(absl::StrCat("run directory ", Quote(path),
                                               " is in use by another rdmad (pid ", lock.l_pid,
                                               "); stop it, or choose another with --run-dir"));
}

void SignLock(const os::Descriptor& lock) {
  const std::string pid = absl::StrFormat("%-10d\n", getpid());
  std::ignore = pwrite(lock.get(), pid.data(), pid.size(), 0);  // It is only for a message.
}

}  // namespace rdmad::server
