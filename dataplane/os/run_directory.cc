#include "dataplane/os/run_directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "dataplane/os/unix_socket.h"

namespace rdmad::os {
namespace {

constexpr char kSystemDirectory[] = "/run/rdmad";

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string DaemonRunDirectory() {
  if (std::string chosen = Environment("RDMAD_RUN_DIR"); !chosen.empty()) return chosen;
  if (geteuid() == 0) return kSystemDirectory;
  const std::string runtime = Environment("XDG_RUNTIME_DIR");
  return runtime.empty() ? "/tmp/rdmad-" + std::to_string(geteuid()) : runtime + "/rdmad";
}

std::string ClientRunDirectory() {
  std::string own = DaemonRunDirectory();
  if (own == kSystemDirectory || !Environment("RDMAD_RUN_DIR").empty()) return own;
  // Anybody can make a folder in /tmp, so it counts only if it is ours.
  struct stat status {};
  const bool ours = lstat(own.c_str(), &status) == 0 && status.st_uid == geteuid();
  return ours && ConnectToPacketSocket(own + kAttachSocket).ok() ? own : kSystemDirectory;
}

}  // namespace rdmad::os
