#pragma once

#include <memory>
#include <string>

#include "common/tls/connection.h"
#include "server/directory/backend.h"

namespace rdmad::rpc {

// The directory that another daemon holds, through the Registry on its admin.sock. It connects on
// first use, and again on the first call after a failure.
std::unique_ptr<directory::Backend> NewRemoteRegistry(const std::string& socket_path);

// The same over TLS. Each connection uses what `files` has then. `lease` is the caller's period.
std::unique_ptr<directory::Backend> NewRemoteRegistry(const tls::HostPort& where,
                                                      std::shared_ptr<tls::WatchedFiles> files,
                                                      std::chrono::milliseconds lease);

}  // namespace rdmad::rpc
