#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string>

namespace rdmad::os {

inline constexpr char kSystemRunDirectory[] = "/run/rdmad";
inline constexpr char kAdminSocket[] = "/admin.sock";
inline constexpr char kClientSocket[] = "/client.sock";
inline constexpr char kAttachSocket[] = "/attach.sock";
inline constexpr char kUpdateSocket[] = "/update.sock";

// Empty if it is not set.
inline std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Where a daemon started by this user listens by default.
inline std::string DaemonRunDirectory() {
  if (std::string chosen = Environment("RDMAD_RUN_DIR"); !chosen.empty()) return chosen;
  if (geteuid() == 0) return kSystemRunDirectory;
  const std::string runtime = Environment("XDG_RUNTIME_DIR");
  return runtime.empty() ? "/tmp/rdmad-" + std::to_string(geteuid()) : runtime + "/rdmad";
}

}  // namespace rdmad::os
