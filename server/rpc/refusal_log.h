// Logs callers that are turned away, with their addresses. They retry, and anybody can connect, so
// a host and cause get one line a minute, and there is a limit on all. Safe from any thread.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/os/descriptor.h"
#include "common/tls/refusal_watch.h"

namespace rdmad::rpc {

// Keep the result while the connection is handed to gRPC.
tls::RefusalWatch LogIfCertificateIsRefused(const os::Descriptor& connection);

// `peer` is as gRPC gives it. Only a status that refuses a caller on TCP is logged.
void LogIfRefusal(const std::string& peer, const absl::Status& status);

}  // namespace rdmad::rpc
