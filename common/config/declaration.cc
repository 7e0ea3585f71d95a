#include "common/config/declaration.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::config {
namespace {

// No name, address or device name has a character that TOML would need escaped.
std::string TomlValue(const Attribute& attribute, const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return '"' + *text + '"';
  const uint64_t number = std::get<uint64_t>(value);
  const std::string_view key = attribute.key;
  if (key == "qkey" || key == "flow_label") return absl::StrCat("0x", absl::Hex(number));
  return absl::StrCat(number);
}

void AppendEntries(const std::vector<NamedAddress>& entries, std::string& text) {
  if (entries.empty()) return;
  text += "entries = [\n";
  for (const NamedAddress& entry : entries) {
    const std::string address = ToString(entry.address);
    if (entry.name.empty()) {
      absl::StrAppend(&text, "  \"", address, "\",\n");
    } else {
      // In one text, a name such as "gid" would be read as part of the address.
      absl::StrAppend(&text, "  { name = \"", entry.name, "\", address = \"", address, "\" },\n");
    }
  }
  text += "]\n";
}

}  // namespace

std::optional<ObjectKind> KindOfTable(std::string_view name) {
  const auto* found = std::find(kTableNames.begin(), kTableNames.end(), name);
  if (found == kTableNames.end()) return std::nullopt;
  return static_cast<ObjectKind>(found - kTableNames.begin());
}

std::string ToString(const ObjectId& id) { return TableName(id.kind) + " " + Quote(id.name); }

std::vector<Attribute> AttributesOf(ObjectKind kind) {
  using enum Attribute::Type;
  constexpr Attribute kDomain{.key = "pd", .type = kPart, .required = true};
  std::vector<Attribute> attributes;
  switch (kind) {
    case ObjectKind::kPd:
      return {{"device", kText}};
    case ObjectKind::kMr:
      return {kDomain, {"size", kSize, 1, uint64_t{64} << 30, true}};
    case ObjectKind::kCq:
      return {{"device", kText},
              {"depth", kDepth, 1, 65536},
              {"completion_vector", kNumber, 0, UINT32_MAX}};
    case ObjectKind::kQp:
      return {kDomain,
              {.key = "cq", .type = kPart, .required = true},
              {"av", kPart},
              {"send_depth", kDepth, 1, 16384},
              {"receive_depth", kDepth, 1, 16384},
              {"qkey", kNumber, 0, UINT32_MAX}};
    case ObjectKind::kAh:
      attributes = {
          kDomain, {"gid", kAddress}, {"lid", kNumber, 1, kMaxLid}, {"protocol", kProtocol}};
      break;
    case ObjectKind::kAv:
      attributes = {kDomain, {"follow", kName}};
      break;
  }
  attributes.insert(attributes.end(), {{"flow_label", kNumber, 0, 0xfffff},
                                       {"traffic_class", kNumber, 0, UINT8_MAX},
                                       {"hop_limit", kNumber, 1, UINT8_MAX},
                                       {"sl", kNumber, 0, kMaxServiceLevel},
                                       {"path_bits", kNumber, 0, 0x7f},
                                       {"static_rate", kNumber, 0, 0x3f},
                                       {"gid_index", kNumber, 0, UINT32_MAX},
                                       {"grh", kYesOrNo}});
  return attributes;
}

std::string Declaration::Text(std::string_view key) const {
  const auto found = values.find(key);
  return found == values.end() ? "" : std::get<std::string>(found->second);
}

std::optional<uint64_t> Declaration::Number(std::string_view key) const {
  const auto found = values.find(key);
  if (found == values.end()) return std::nullopt;
  return std::get<uint64_t>(found->second);
}

RouteOptions Declaration::route() const {
  RouteOptions options;
  options.flow_label = Number("flow_label").value_or(0);
  options.traffic_class = Number("traffic_class").value_or(0);
  options.hop_limit = Number("hop_limit").value_or(0);
  options.service_level = Number("sl");
  options.path_bits = Number("path_bits").value_or(0);
  options.static_rate = Number("static_rate").value_or(0);
  options.gid_index = Number("gid_index");
  if (values.contains("grh")) options.global = Text("grh") == "yes";
  return options;
}

std::vector<ObjectId> Declaration::parts() const {
  std::vector<ObjectId> parts;
  for (const auto& [key, value] : values) {
    if (const auto kind = KindOfTable(key)) parts.push_back({*kind, std::get<std::string>(value)});
  }
  return parts;
}

Values ValuesOf(const RouteOptions& options) {
  Values values;
  const auto add_unless_zero = [&](const char* key, uint64_t value) {
    if (value != 0) values[key] = value;
  };
  add_unless_zero("flow_label", options.flow_label);
  add_unless_zero("traffic_class", options.traffic_class);
  add_unless_zero("hop_limit", options.hop_limit);
  add_unless_zero("path_bits", options.path_bits);
  add_unless_zero("static_rate", options.static_rate);
  if (options.service_level) values["sl"] = uint64_t{*options.service_level};
  if (options.gid_index) values["gid_index"] = uint64_t{*options.gid_index};
  if (options.global) values["grh"] = *options.global ? "yes" : "no";
  return values;
}

std::string DestinationText(const Address& destination) {
  return ToString(Address{.gid = destination.gid,
                          .protocol = destination.protocol,
                          .lid = destination.lid,
                          .service_level = destination.service_level});
}

std::string ToToml(const Declarations& objects) {
  std::string text;
  for (const auto& [id, object] : objects) {
    // The first line end also completes a file whose last line has none.
    absl::StrAppend(&text, "\n[[", TableName(id.kind), "]]\nname = \"", id.name, "\"\n");
    for (const Attribute& attribute : AttributesOf(id.kind)) {
      const auto found = object.values.find(attribute.key);
      if (found == object.values.end()) continue;
      absl::StrAppend(&text, attribute.key, " = ", TomlValue(attribute, found->second), "\n");
    }
    AppendEntries(object.entries, text);
  }
  return text;
}

}  // namespace rdmad::config
