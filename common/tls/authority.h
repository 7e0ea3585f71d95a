// An authority's directory, with ca.crt and ca.key, and the TLS directories that it issues.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tls/identity.h"

namespace rdmad::tls {

inline constexpr char kAuthorityKeyFile[] = "/ca.key";

// ALREADY_EXISTS, with nothing changed, if the directory has either file.
absl::Status InitAuthority(const std::string& directory, absl::Duration lifetime);

struct Order {
  std::string name;
  Role role = Role::kClient;
  // As people type them, also several with commas. A node with none gets its name, if that is one.
  std::vector<std::string> hosts;
  absl::Duration lifetime;  // Cut short to the authority's.
};

// Makes a new key and certificate in `out`, which a running daemon may be using. A ca.crt there
// that trusts this authority stays, since it may trust another too while one replaces the other.
// Returns what the operator should know about the result.
absl::StatusOr<std::vector<std::string>> Issue(const std::string& authority_directory,
                                               const Order& order, const std::string& out);

}  // namespace rdmad::tls
