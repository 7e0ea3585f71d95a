// The config file. docs/config.md describes the format, which every later release must read.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/config/declaration.h"
#include "common/config/group_rule.h"

namespace rdmad::config {

inline constexpr int kVersion = 1;
inline constexpr size_t kMaxRules = 1024;

// A value as its flag would take it. Whoever reads the flag checks it.
struct Setting {
  std::vector<std::string> texts;  // One, unless the flag is repeatable.
  std::string origin;              // The file, line and key, to start an error with.
};

struct Config {
  std::map<std::string, Setting> settings;  // By key.
  std::vector<GroupRule> groups;
  Declarations objects;
};

// Paths come back relative to the working directory, as a flag's are.
absl::StatusOr<Config> Load(const std::string& path);

}  // namespace rdmad::config
