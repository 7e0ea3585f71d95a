// What a TLS directory, or an authority's, holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tls/identity.h"

namespace rdmad::tls {

struct Summary {
  std::string subject;
  std::string issuer;
  std::vector<std::string> hosts;
  absl::Time valid_from;
  absl::Time expires;
};

struct Inspection {
  std::optional<Summary> certificate;  // An authority's directory has none.
  std::optional<Identity> identity;
  std::vector<Summary> authorities;
  absl::Status problem;  // Why a daemon with the same ca.crt would refuse it.
};

// Fails only if the certificates cannot be read at all.
absl::StatusOr<Inspection> Inspect(const std::string& directory);

}  // namespace rdmad::tls
