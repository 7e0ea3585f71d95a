#include "common/config/object_values.h"

#include <algorithm>
#include <bit>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/address/pasted_text.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::config {
namespace {

// Decimal or 0x. With `units`, also as in "4k" or "1 MiB".
std::optional<uint64_t> ParseAmount(const std::string& lower, bool units) {
  if (lower.starts_with("0x")) return ParseDigits(lower.substr(2), 16);
  const size_t digits = std::min(lower.find_first_not_of("0123456789"), lower.size());
  const std::optional<uint64_t> number = ParseDigits(lower.substr(0, digits), 10);
  if (!number || digits == lower.size()) return number;
  if (!units) return std::nullopt;
  const std::string unit(absl::StripAsciiWhitespace(lower.substr(digits)));
  if (unit == "b") return number;
  int shift = 0;
  for (const std::string prefix : {"k", "m", "g"}) {
    shift += 10;
    if (unit != prefix && unit != prefix + "b" && unit != prefix + "ib") continue;
    return std::min(*number, UINT64_MAX >> shift) << shift;
  }
  return std::nullopt;
}

absl::StatusOr<Value> ReadAmount(const Entry& field, const Attribute& attribute) {
  RDMAD_ASSIGN_OR_RETURN(const std::string text, field.Number());
  const bool units = attribute.type != Attribute::Type::kNumber;
  const std::optional<uint64_t> number = ParseAmount(absl::AsciiStrToLower(text), units);
  if (!number || *number < attribute.min || *number > attribute.max) {
    return field.Error(absl::StrCat(Quote(text), " is not a whole number from ", attribute.min,
                                    " to ", attribute.max, "; write one",
                                    units ? R"(, such as 64 or "4k")" : ""));
  }
  if (field.key() == "qkey") RDMAD_RETURN_IF_ERROR(field.Locate(ValidateClientQkey(*number)));
  return Value(attribute.type == Attribute::Type::kDepth ? std::bit_ceil(*number) : *number);
}

absl::StatusOr<Value> ReadChoice(const Entry& field, const std::vector<std::string>& choices) {
  RDMAD_ASSIGN_OR_RETURN(const std::string text, field.Text());
  const std::string lower = absl::AsciiStrToLower(text);
  if (std::count(choices.begin(), choices.end(), lower) != 0) return Value(lower);
  return field.Error(Quote(text) + " is not known; " + Suggest(text, choices));
}

absl::StatusOr<NamedAddress> ReadEntryTable(const Entry& item) {
  NamedAddress entry{.line = item.line()};
  if (!item.value().as_table()->contains("address")) {
    return item.Error(R"(the entry has no `address`; write {name = "NAME", address = "ADDRESS"})");
  }
  for (const Entry& field : item.Fields()) {
    if (field.key() != "name" && field.key() != "address") {
      return field.Error("an entry has no such key; " + Suggest(field.key(), {"name", "address"}));
    }
    RDMAD_ASSIGN_OR_RETURN(const std::string text, field.Text());
    if (field.key() == "name") {
      RDMAD_RETURN_IF_ERROR(field.Locate(ValidateName("entry name", text)));
      entry.name = text;
    } else {
      RDMAD_ASSIGN_OR_RETURN(entry.address, field.Locate(ParseLabelledAddress(text)));
    }
  }
  return entry;
}

// One address, or as many lines as an address file has.
absl::StatusOr<std::vector<NamedAddress>> ReadEntryText(const Entry& item) {
  RDMAD_ASSIGN_OR_RETURN(const std::string text, item.Text());
  absl::StatusOr<std::vector<NamedAddress>> list = ParseAddressList(text, Names::kOptional);
  if (!list.ok()) {
    const absl::string_view why = list.status().message();
    return item.Error(text.find('\n') == std::string::npos
                          ? std::string(absl::StripPrefix(why, "line 1: "))
                          : absl::StrCat("in the text that starts here, ", why));
  }
  // Counted from the end, since TOML drops a line end that follows the opening quotes.
  const std::string& whole = item.value().as_string()->get();
  const size_t start = whole.find(text);
  const size_t lines_below = std::count(whole.begin() + start, whole.end(), '\n');
  const size_t last = item.value().source().end.line;
  const bool as_written = last >= item.line() + lines_below;
  for (NamedAddress& entry : *list) {
    entry.line = as_written ? last - lines_below + entry.line - 1 : item.line();
  }
  return list;
}

}  // namespace

absl::StatusOr<Value> ReadValue(const Entry& field, const Attribute& attribute) {
  using enum Attribute::Type;
  const Attribute::Type type = attribute.type;
  if (type == kNumber || type == kSize || type == kDepth) return ReadAmount(field, attribute);
  if (type == kProtocol) return ReadChoice(field, {"v1", "v2", "ib"});
  if (type == kYesOrNo) {
    const std::optional<bool> flag = field.value().value_exact<bool>();
    return flag ? Value(*flag ? "yes" : "no") : ReadChoice(field, {"yes", "no"});
  }
  RDMAD_ASSIGN_OR_RETURN(const std::string text, field.Text());
  if (type == kAddress) {
    RDMAD_ASSIGN_OR_RETURN(const Address address, field.Locate(ParseLabelledAddress(text)));
    RDMAD_RETURN_IF_ERROR(field.Locate(ValidatePort(address)));
    return Value(DestinationText(address));
  }
  if (type == kText) {
    const auto plain = [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '\\'; };
    if (!text.empty() && std::all_of(text.begin(), text.end(), plain)) return Value(text);
    return field.Error(Quote(text) + " names no port; take a name from `rdmactl devices`");
  }
  RDMAD_RETURN_IF_ERROR(field.Locate(ValidateName("name", text)));
  return Value(text);
}

absl::StatusOr<std::vector<NamedAddress>> ReadEntries(const Entry& field) {
  std::vector<NamedAddress> entries;
  for (const Entry& item : field.Items()) {
    if (item.value().is_table()) {
      RDMAD_ASSIGN_OR_RETURN(entries.emplace_back(), ReadEntryTable(item));
    } else {
      RDMAD_ASSIGN_OR_RETURN(const std::vector<NamedAddress> list, ReadEntryText(item));
      entries.insert(entries.end(), list.begin(), list.end());
    }
  }
  return entries;
}

}  // namespace rdmad::config
