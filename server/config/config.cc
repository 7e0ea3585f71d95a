#include "server/config/config.h"

#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"
#include "server/config/text_file.h"
#include "server/directory/directory.h"

namespace rdmad::config {
namespace {

enum class Kind : uint8_t {
  kText,
  kTexts,
  kNumber,    // Or a text, such as "always".
  kNumbers,   // Or a text that lists them.
  kPath,      // Relative to the file.
  kLocation,  // A text, with such a path after "unix:".
};

struct Key {
  std::string_view name;
  Kind kind;
};

constexpr std::array kSettings = {
    Key{"node", Kind::kText},          Key{"run_dir", Kind::kPath},
    Key{"devices", Kind::kTexts},      Key{"cpus", Kind::kNumbers},
    Key{"directory", Kind::kLocation}, Key{"lease", Kind::kNumber},
    Key{"spin", Kind::kNumber},        Key{"listen", Kind::kText},
    Key{"tls_dir", Kind::kPath},       Key{"etcd_prefix", Kind::kText},
    Key{"etcd_tls_dir", Kind::kPath},  Key{"metrics", Kind::kText}};

std::vector<std::string> TopKeys() {
  std::vector<std::string> names = {"version", "groups"};
  for (const Key& key : kSettings) names.emplace_back(key.name);
  return names;
}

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

std::string Suggest(std::string_view typed, const std::vector<std::string>& known) {
  const std::string key = absl::AsciiStrToLower(std::string(typed.substr(0, kMaxNameBytes)));
  const std::string& nearest = *std::min_element(
      known.begin(), known.end(),
      [&](const auto& a, const auto& b) { return EditDistance(key, a) < EditDistance(key, b); });
  if (2 * EditDistance(key, nearest) <= nearest.size()) return "did you mean `" + nearest + "`?";
  return "choose from " + absl::StrJoin(known, ", ");
}

// One key and its value, which know their place in the file.
class Entry {
 public:
  Entry(const std::string& path, std::string_view key, const toml::node& value)
      : path_(path), key_(key), value_(value) {}

  std::string_view key() const { return key_; }
  const toml::node& value() const { return value_; }

  std::string Origin() const {
    return absl::StrCat(Place(path_, value_.source().begin.line), ", key ", Quote(key_));
  }
  absl::Status Error(const std::string& what) const {
    return absl::InvalidArgumentError(Origin() + ": " + what);
  }
  absl::Status Locate(const absl::Status& status) const {
    return status.ok() ? status : Error(std::string(status.message()));
  }

  // One value counts as a list of one.
  std::vector<Entry> Items() const {
    if (!value_.is_array()) return {*this};
    std::vector<Entry> items;
    for (const toml::node& item : *value_.as_array()) items.emplace_back(path_, key_, item);
    return items;
  }

  // Of a table.
  std::vector<Entry> Fields() const {
    std::vector<Entry> fields;
    for (const auto& [key, value] : *value_.as_table())
      fields.emplace_back(path_, key.str(), value);
    return fields;
  }

  absl::StatusOr<std::string> Text() const {
    if (!value_.is_string()) return Error("this takes text; write it in quotes");
    const std::string& text = value_.as_string()->get();
    if (text.find('\0') != std::string::npos) return Error("this has a zero byte; remove it");
    return std::string(absl::StripAsciiWhitespace(text));
  }

  absl::StatusOr<std::string> Number() const {
    if (value_.is_integer()) return absl::StrCat(value_.as_integer()->get());
    if (value_.is_floating_point()) return absl::StrCat(value_.as_floating_point()->get());
    if (value_.is_string()) return Text();
    return Error("this takes a number; write it as its flag takes it");
  }

  std::string BesideFile(const std::string& path) const {
    return path.empty() ? path : (std::filesystem::path(path_).parent_path() / path).string();
  }

 private:
  const std::string& path_;
  std::string_view key_;
  const toml::node& value_;
};

absl::StatusOr<Setting> ReadSetting(const Entry& entry, Kind kind) {
  const bool list = kind == Kind::kTexts || kind == Kind::kNumbers;
  const bool numeric = kind == Kind::kNumber || kind == Kind::kNumbers;
  if (!list && entry.value().is_array()) return entry.Error("this takes no list; give one value");
  Setting setting{.origin = entry.Origin()};
  for (const Entry& item : entry.Items()) {
    RDMAD_ASSIGN_OR_RETURN(std::string text, numeric ? item.Number() : item.Text());
    constexpr std::string_view kUnix = "unix:";
    if (kind == Kind::kPath) text = entry.BesideFile(text);
    if (kind == Kind::kLocation && text.starts_with(kUnix)) {
      text = std::string(kUnix) + entry.BesideFile(text.substr(kUnix.size()));
    }
    setting.texts.push_back(std::move(text));
  }
  if (kind == Kind::kNumbers) setting.texts = {absl::StrJoin(setting.texts, ",")};
  return setting;
}

absl::StatusOr<std::string> ReadGlob(const Entry& entry) {
  RDMAD_ASSIGN_OR_RETURN(std::string glob, entry.Text());
  RDMAD_RETURN_IF_ERROR(entry.Locate(access::ValidateGlob(glob)));
  return glob;
}

absl::Status ReadCallers(const Entry& entry, std::vector<access::CallerPattern>& callers) {
  for (const Entry& item : entry.Items()) {
    if (item.value().is_integer()) return item.Error("write a user's number as \"uid:NUMBER\"");
    RDMAD_ASSIGN_OR_RETURN(const std::string text, item.Text());
    const absl::StatusOr<access::CallerPattern> caller = access::ParseCallerPattern(text);
    RDMAD_RETURN_IF_ERROR(item.Locate(caller.status()));
    callers.push_back(*caller);
  }
  return absl::OkStatus();
}

absl::Status ReadRuleField(const Entry& field, access::GroupRule& rule) {
  if (field.key() == "join") return ReadCallers(field, rule.join);
  if (field.key() == "watch") return ReadCallers(field, rule.watch);
  if (field.key() == "name") {
    RDMAD_ASSIGN_OR_RETURN(rule.name, ReadGlob(field));
    return absl::OkStatus();
  }
  if (field.key() == "nodes") {
    rule.nodes.clear();
    for (const Entry& item : field.Items()) {
      RDMAD_ASSIGN_OR_RETURN(rule.nodes.emplace_back(), ReadGlob(item));
    }
    return absl::OkStatus();
  }
  const std::string hint = Suggest(field.key(), {"name", "join", "watch", "nodes"});
  const std::vector<std::string> top = TopKeys();
  return field.Error("a group rule has no such key; " +
                     (std::count(top.begin(), top.end(), field.key()) == 0
                          ? hint
                          : "move it above the first [[groups]], or " + hint));
}

absl::StatusOr<std::vector<access::GroupRule>> ReadRules(const Entry& groups) {
  constexpr char kShape[] = "this takes a list of rules; start each with the line [[groups]]";
  if (!groups.value().is_array()) return groups.Error(kShape);
  std::vector<access::GroupRule> rules;
  for (const Entry& item : groups.Items()) {
    if (!item.value().is_table()) return item.Error(kShape);
    if (rules.size() == kMaxRules) {
      return item.Error(absl::StrCat("more than ", kMaxRules, " rules; merge some with globs"));
    }
    access::GroupRule& rule = rules.emplace_back();
    for (const Entry& field : item.Fields()) RDMAD_RETURN_IF_ERROR(ReadRuleField(field, rule));
    if (rule.name.empty()) return item.Error("the rule has no name; add name = \"GROUP\"");
    if (rule.name == directory::kNodesGroup && rule.nodes != access::GroupRule().nodes) {
      return item.Error("every node is in the group \"nodes\"; remove `nodes` from this rule");
    }
  }
  return rules;
}

absl::Status CheckVersion(const Entry& entry) {
  const int64_t version = entry.value().value_exact<int64_t>().value_or(0);
  if (version < 1) return entry.Error(absl::StrCat("not a version; write version = ", kVersion));
  if (version <= kVersion) return absl::OkStatus();
  return entry.Error(absl::StrCat("the file is of version ", version, ", and this rdmad reads ",
                                  kVersion, "; upgrade rdmad"));
}

absl::StatusOr<Config> ReadConfig(const std::string& path, const toml::table& table) {
  // First, since a newer file may well have keys that are unknown here.
  if (const toml::node* version = table.get("version")) {
    RDMAD_RETURN_IF_ERROR(CheckVersion(Entry(path, "version", *version)));
  }
  Config config;
  for (const Entry& entry : Entry(path, "", table).Fields()) {
    const auto* key = std::find_if(kSettings.begin(), kSettings.end(),
                                   [&](const Key& known) { return known.name == entry.key(); });
    if (key != kSettings.end()) {
      RDMAD_ASSIGN_OR_RETURN(config.settings[std::string(key->name)],
                             ReadSetting(entry, key->kind));
    } else if (entry.key() == "groups") {
      RDMAD_ASSIGN_OR_RETURN(config.groups, ReadRules(entry));
    } else if (entry.key() != "version") {
      return entry.Error("no such key; " + Suggest(entry.key(), TopKeys()));
    }
  }
  return config;
}

}  // namespace

absl::StatusOr<Config> Load(const std::string& path) {
  RDMAD_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  try {
    return ReadConfig(path, toml::parse(text));
  } catch (const toml::parse_error& error) {
    return absl::InvalidArgumentError(absl::StrCat(
        Place(path, error.source().begin.line), ": not valid TOML: ", Quote(error.description()),
        "; save it as UTF-8, write key = \"text\", and start comments with #"));
  }
}

}  // namespace rdmad::config
