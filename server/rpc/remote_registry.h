#pragma once

#include <memory>
#include <string>

#include "server/directory/backend.h"

namespace rdmad::rpc {

// The directory that another daemon holds, through the Registry on its admin.sock. It connects on
// first use, and again on the first call after a failure.
std::unique_ptr<directory::Backend> NewRemoteRegistry(const std::string& socket_path);

}  // namespace rdmad::rpc
