#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/tls/connection.h"

namespace rdmad::tls {

// What is asked of a server's certificate once its issuer is trusted: its host and its role.
// Channels and Diagnose share it, so that they cannot disagree.
absl::Status CheckServer(const HostPort& where, const std::string& pem, Server server);

}  // namespace rdmad::tls
