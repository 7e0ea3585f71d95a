#include "common/config/config.h"

#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/config/entry.h"
#include "common/config/object_tables.h"
#include "common/config/text_file.h"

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

constexpr std::array kSettings = {Key{"node", Kind::kText},
                                  Key{"run_dir", Kind::kPath},
                                  Key{"client_dir", Kind::kPath},
                                  Key{"client_group", Kind::kText},
                                  Key{"client_mode", Kind::kText},
                                  Key{"devices", Kind::kTexts},
                                  Key{"cpus", Kind::kNumbers},
                                  Key{"directory", Kind::kLocation},
                                  Key{"lease", Kind::kNumber},
                                  Key{"spin", Kind::kNumber},
                                  Key{"listen", Kind::kText},
                                  Key{"tls_dir", Kind::kPath},
                                  Key{"etcd_prefix", Kind::kText},
                                  Key{"etcd_tls_dir", Kind::kPath},
                                  Key{"metrics", Kind::kText},
                                  Key{"probe_peers", Kind::kNumber},
                                  Key{"link", Kind::kText},
                                  Key{"rc_links", Kind::kNumber},
                                  Key{"quotas", Kind::kTexts},
                                  Key{"traffic_class", Kind::kNumber},
                                  Key{"service_level", Kind::kNumber},
                                  Key{"pkey", Kind::kNumber},
                                  Key{"relaxed_ordering", Kind::kText}};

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
  RDMAD_RETURN_IF_ERROR(entry.Locate(ValidateGlob(glob)));
  return glob;
}

absl::Status ReadCallers(const Entry& entry, std::vector<CallerPattern>& callers) {
  for (const Entry& item : entry.Items()) {
    if (item.value().is_integer()) return item.Error("write a user's number as \"uid:NUMBER\"");
    RDMAD_ASSIGN_OR_RETURN(const std::string text, item.Text());
    const absl::StatusOr<CallerPattern> caller = ParseCallerPattern(text);
    RDMAD_RETURN_IF_ERROR(item.Locate(caller.status()));
    callers.push_back(*caller);
  }
  return absl::OkStatus();
}

absl::Status ReadRuleField(const Entry& field, GroupRule& rule) {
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
  return field.Error("a group rule has no such key; " +
                     SuggestInTable(field.key(), {"name", "join", "watch", "nodes"}));
}

absl::StatusOr<std::vector<GroupRule>> ReadRules(const Entry& groups) {
  constexpr char kShape[] = "this takes a list of rules; start each with the line [[groups]]";
  if (!groups.value().is_array()) return groups.Error(kShape);
  std::vector<GroupRule> rules;
  for (const Entry& item : groups.Items()) {
    if (!item.value().is_table()) return item.Error(kShape);
    if (rules.size() == kMaxRules) {
      return item.Error(absl::StrCat("more than ", kMaxRules, " rules; merge some with globs"));
    }
    GroupRule& rule = rules.emplace_back();
    for (const Entry& field : item.Fields()) RDMAD_RETURN_IF_ERROR(ReadRuleField(field, rule));
    if (rule.name.empty()) return item.Error("the rule has no name; add name = \"GROUP\"");
    if (rule.name == kNodesGroup && rule.nodes != GroupRule().nodes) {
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
    } else if (entry.key() != "version" && !KindOfTable(entry.key())) {
      std::vector<std::string> known = TopKeys();
      known.insert(known.end(), kTableNames.begin(), kTableNames.end());
      return entry.Error("no such key; " + Suggest(entry.key(), known));
    }
  }
  RDMAD_ASSIGN_OR_RETURN(config.objects, ReadObjects(path, table));
  return config;
}

}  // namespace

std::vector<std::string> TopKeys() {
  std::vector<std::string> names = {"version", "groups"};
  for (const Key& key : kSettings) names.emplace_back(key.name);
  return names;
}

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
