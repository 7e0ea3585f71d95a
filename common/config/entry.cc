#include "common/config/entry.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/config/text_file.h"

namespace rdmad::config {
namespace {

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (c != b[i - 1])});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string Entry::Origin() const {
  return absl::StrCat(Place(path_, line()), ", key ", Quote(key_));
}

absl::Status Entry::Error(const std::string& what) const {
  return absl::InvalidArgumentError(Origin() + ": " + what);
}

absl::Status Entry::Locate(const absl::Status& status) const {
  return status.ok() ? status : Error(std::string(status.message()));
}

std::vector<Entry> Entry::Items() const {
  if (!value_.is_array()) return {*this};
  std::vector<Entry> items;
  for (const toml::node& item : *value_.as_array()) items.emplace_back(path_, key_, item);
  return items;
}

std::vector<Entry> Entry::Fields() const {
  std::vector<Entry> fields;
  for (const auto& [key, value] : *value_.as_table()) fields.emplace_back(path_, key.str(), value);
  return fields;
}

absl::StatusOr<std::string> Entry::Text() const {
  if (!value_.is_string()) return Error("this takes text; write it in quotes");
  const std::string& text = value_.as_string()->get();
  if (text.find('\0') != std::string::npos) return Error("this has a zero byte; remove it");
  return std::string(absl::StripAsciiWhitespace(text));
}

absl::StatusOr<std::string> Entry::Number() const {
  if (value_.is_integer()) return absl::StrCat(value_.as_integer()->get());
  if (value_.is_floating_point()) return absl::StrCat(value_.as_floating_point()->get());
  if (value_.is_string()) return Text();
  return Error("this takes a number; write it as its flag takes it");
}

std::string Entry::BesideFile(const std::string& path) const {
  return path.empty() ? path : (std::filesystem::path(path_).parent_path() / path).string();
}

std::string Suggest(std::string_view typed, const std::vector<std::string>& known) {
  const std::string key = absl::AsciiStrToLower(std::string(typed.substr(0, kMaxNameBytes)));
  const std::string& nearest = *std::min_element(
      known.begin(), known.end(),
      [&](const auto& a, const auto& b) { return EditDistance(key, a) < EditDistance(key, b); });
  if (2 * EditDistance(key, nearest) <= nearest.size()) return "did you mean `" + nearest + "`?";
  constexpr size_t kMostListed = 32;
  const auto end = known.begin() + std::min(known.size(), kMostListed);
  return "choose from " + absl::StrJoin(known.begin(), end, ", ") +
         (end == known.end() ? "" : " and others");
}

std::string SuggestInTable(std::string_view typed, const std::vector<std::string>& known) {
  const std::vector<std::string> top = TopKeys();
  const bool misplaced = std::count(top.begin(), top.end(), typed) != 0;
  return (misplaced ? "move it above the first [[table]], or " : "") + Suggest(typed, known);
}

}  // namespace rdmad::config
