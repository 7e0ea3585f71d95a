// A TLS directory: ca.crt, tls.crt and tls.key, as in a Kubernetes secret.
#pragma once

#include <array>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace rdmad::tls {

inline constexpr char kAuthoritiesFile[] = "/ca.crt";
inline constexpr char kChainFile[] = "/tls.crt";
inline constexpr char kKeyFile[] = "/tls.key";

// As PEM.
struct Files {
  std::string authorities;
  std::string chain;
  std::string key;
  absl::Time expires;  // The earliest in the chain.

  friend bool operator==(const Files&, const Files&) = default;
};

// Fails, naming the file, the cause and the remedy, unless all three can be read, the key fits the
// certificate, and that is valid now. It does not ask for a role, which etcd's certificates lack.
absl::StatusOr<Files> LoadFiles(const std::string& directory);

// Follows a TLS directory whose files may be replaced at any time, also one by one. Safe from any
// thread.
class WatchedFiles {
 public:
  WatchedFiles(std::string directory, Files first);

  const std::string& directory() const { return directory_; }

  // Rereads the directory, and gives the newest files that could be used. Cheap if nothing changed.
  Files Current();
  // Rereads likewise, and says why what is there now cannot be used.
  absl::Status Problem();

 private:
  absl::Status Refresh();

  const std::string directory_;
  std::mutex mutex_;
  Files files_;
  std::array<std::string, 3> texts_;  // The last that were parsed, and what came of it.
  absl::Status verdict_;
  absl::Time verdict_until_ = absl::InfinitePast();
};

}  // namespace rdmad::tls
