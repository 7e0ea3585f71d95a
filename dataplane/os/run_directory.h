#pragma once

#include <string>

namespace rdmad::os {

inline constexpr char kAdminSocket[] = "/admin.sock";
inline constexpr char kClientSocket[] = "/client.sock";
inline constexpr char kAttachSocket[] = "/attach.sock";

// Where a daemon started by this user listens by default: $RDMAD_RUN_DIR; else /run/rdmad for root;
// else $XDG_RUNTIME_DIR/rdmad, or /tmp/rdmad-UID.
std::string DaemonRunDirectory();

// Where a client looks by default: $RDMAD_RUN_DIR; else this user's own daemon, if one is running;
// else /run/rdmad.
std::string ClientRunDirectory();

}  // namespace rdmad::os
