#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/tls/connection.h"

namespace rdmad::rpc {

// What --directory says.
struct DirectoryLocation {
  enum class Kind : uint8_t { kEmbedded, kSocket, kTcp, kEtcd };

  Kind kind = Kind::kEmbedded;
  std::string rest;       // What follows "unix:" or "etcd:".
  tls::HostPort address;  // Of kTcp.
};

// `where` is empty, "unix:PATH", "HOST:PORT" or "etcd:URL,...". The URLs are not looked at.
absl::StatusOr<DirectoryLocation> ParseDirectoryLocation(const std::string& where);

}  // namespace rdmad::rpc
