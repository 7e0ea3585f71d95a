// A [[group]] table of the config file. server/access enforces it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rdmad::config {

// Every daemon is a member of it.
inline constexpr char kNodesGroup[] = "nodes";

// With neither field it matches everybody.
struct CallerPattern {
  std::optional<uid_t> uid;
  std::string certificate;  // A glob.

  friend bool operator==(const CallerPattern&, const CallerPattern&) = default;
};

// "uid:1000", "user:alice", "cert:front-*" or "*". A user is looked up now.
absl::StatusOr<CallerPattern> ParseCallerPattern(const std::string& text);

// A name in which * stands for any characters and ? for one.
absl::Status ValidateGlob(const std::string& glob);

struct GroupRule {
  std::string name;  // A glob, as are `nodes`.
  std::vector<CallerPattern> join;
  std::vector<CallerPattern> watch;
  std::vector<std::string> nodes = {"*"};

  friend bool operator==(const GroupRule&, const GroupRule&) = default;
};

}  // namespace rdmad::config
