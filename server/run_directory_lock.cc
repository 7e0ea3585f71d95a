#include "server/run_directory_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/run_directory.h"

namespace rdmad::server {

namespace {

absl::Status Refuse(const std::string& path, const std::string& why) {
  return absl::FailedPreconditionError(absl::StrCat("cannot use run directory ", Quote(path), ": ",
                                                    why, "; choose another with --run-dir"));
}

}  // namespace

absl::Status CheckRunDirectory(const std::string& path) {
  constexpr size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - sizeof os::kAttachSocket;
  if (path.size() <= kMaxBytes) return absl::OkStatus();
  return Refuse(path,
                absl::StrCat("a socket's folder cannot be longer than ", kMaxBytes, " bytes"));
}

absl::StatusOr<os::Descriptor> LockRunDirectory(const std::string& path) {
  RDMAD_RETURN_IF_ERROR(CheckRunDirectory(path));
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return Refuse(path, error.message());
  struct stat status {};
  if (geteuid() != 0 && stat(path.c_str(), &status) == 0 && status.st_uid != 0 &&
      status.st_uid != geteuid()) {
    return Refuse(path, "it belongs to another user, who could replace the sockets");
  }

  os::Descriptor file(
      open((path + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file.valid()) return Refuse(path, std::strerror(errno));
  struct flock lock {
    .l_type = F_WRLCK
  };
  if (fcntl(file.get(), F_SETLK, &lock) == 0) return file;
  if (errno != EAGAIN && errno != EACCES) return Refuse(path, std::strerror(errno));
  fcntl(file.get(), F_GETLK, &lock);
  return absl::AlreadyExistsError(absl::StrCat("run directory ", Quote(path),
                                               " is in use by another rdmad (pid ", lock.l_pid,
                                               "); stop it, or choose another with --run-dir"));
}

}  // namespace rdmad::server
