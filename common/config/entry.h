#pragma once

#include <toml++/toml.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rdmad::config {

// One key and its value, which know their place in the file.
class Entry {
 public:
  Entry(const std::string& path, std::string_view key, const toml::node& value)
      : path_(path), key_(key), value_(value) {}

  std::string_view key() const { return key_; }
  const toml::node& value() const { return value_; }
  size_t line() const { return value_.source().begin.line; }

  std::string Origin() const;
  absl::Status Error(const std::string& what) const;
  absl::Status Locate(const absl::Status& status) const;
  template <typename Value>
  absl::StatusOr<Value> Locate(absl::StatusOr<Value> result) const {
    if (result.ok()) return result;
    return Locate(result.status());
  }

  // One value counts as a list of one.
  std::vector<Entry> Items() const;
  // Of a table.
  std::vector<Entry> Fields() const;

  absl::StatusOr<std::string> Text() const;
  absl::StatusOr<std::string> Number() const;

  std::string BesideFile(const std::string& path) const;

 private:
  const std::string& path_;
  std::string_view key_;
  const toml::node& value_;
};

// "did you mean `x`?", or all of `known` if none is near.
std::string Suggest(std::string_view typed, const std::vector<std::string>& known);

// The keys that stand above the first table.
std::vector<std::string> TopKeys();

// Suggest, for a key that a [[table]] does not have. It may be one of TopKeys, written too late.
std::string SuggestInTable(std::string_view typed, const std::vector<std::string>& known);

}  // namespace rdmad::config
