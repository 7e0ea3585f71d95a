#include "common/address/address_list.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/address/pasted_text.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

constexpr size_t kNone = std::string::npos;

// A comment starts at a # that starts a field.
std::string WithoutComment(const std::string& line) {
  size_t hash = line.find('#');
  while (hash != kNone && hash > 0 && kFieldSeparators.find(line[hash - 1]) == kNone) {
    hash = line.find('#', hash + 1);
  }
  return line.substr(0, hash);
}

// Also a row of empty cells, and a rule under a header.
bool IsBlank(const std::string& line) {
  return std::all_of(line.begin(), line.end(), [](char c) {
    return kFieldSeparators.find(c) != kNone || c == '-' || c == '=' || c == '+';
  });
}

// perftest puts the GID on a line of its own.
bool IsPerftestPair(const std::string& line, const std::string& next) {
  const std::string lower = absl::AsciiStrToLower(line);
  return absl::StrContains(lower, "address:") && !absl::StrContains(lower, "gid") &&
         absl::StartsWithIgnoreCase(absl::StripLeadingAsciiWhitespace(next), "gid:");
}

bool IsDateOrTime(std::string field) {
  std::replace_if(field.begin(), field.end(), absl::ascii_isdigit, '9');
  return field == "99:99:99" || field == "9:99:99" || field == "99.99.9999" ||
         field.starts_with("9999-99-99");
}

// Whether the text holds something that was meant as an address, however badly typed.
bool ResemblesAddress(const std::string& text) {
  const bool has_digit = std::any_of(text.begin(), text.end(), absl::ascii_isdigit);
  size_t numbers = 0;
  for (const std::string& field : SplitFields(absl::AsciiStrToLower(text))) {
    if (IsDateOrTime(field)) continue;
    const size_t dots = std::count(field.begin(), field.end(), '.');
    const size_t colons = std::count(field.begin(), field.end(), ':');
    const size_t equals = field.find('=');
    if (dots + colons > 1 || field.starts_with("0x") || (field == "qpn" && has_digit) ||
        absl::StrContains(field, ":/") || (equals != kNone && equals + 1 < field.size())) {
      return true;
    }
    if (field.find_first_not_of("0123456789.") == kNone) numbers += dots + 1;
  }
  return numbers > 2;  // As in "192,0,2,10".
}

bool IsHeadingWord(std::string word) {
  constexpr std::string_view kWords[] = {"addr",   "address", "addresses", "cluster", "endpoint",
                                         "export", "gid",     "group",     "host",    "ip",
                                         "list",   "member",  "name",      "node",    "peer",
                                         "qpn",    "report",  "sep=",      "table"};
  absl::AsciiStrToLower(&word);
  if (word.ends_with(':')) word.pop_back();
  return std::any_of(std::begin(kWords), std::end(kWords), [&](std::string_view known) {
    return word == known || word == std::string(known) + "s";
  });
}

// One or two words have the shape of an entry, such as "cache localhost", so they count as a title
// only if they end like one.
bool IsTitle(const std::string& line) {
  if (ResemblesAddress(line) || ParseAddress(line).ok()) return false;
  const std::vector<std::string> fields = SplitFields(line);
  return fields.size() > 2 || IsDateOrTime(fields.back()) || IsHeadingWord(fields.back());
}

// Such as "name,address". Only entries can follow it.
bool IsHeader(const std::string& line) {
  const std::vector<std::string> fields = SplitFields(line);
  return fields.size() > 1 && absl::EqualsIgnoreCase(fields[0], "name") &&
         std::all_of(fields.begin(), fields.end(), IsHeadingWord);
}

// The first field, which may be quoted, and the rest. The line is not blank.
std::pair<std::string, std::string> SplitName(const std::string& line) {
  const size_t start = line.find_first_not_of(kFieldSeparators);
  size_t end = std::min(line.find_first_of(kFieldSeparators, start), line.size());
  if (start > 0 && line[start - 1] == '"') {
    const size_t quote = line.find('"', start);
    // A spreadsheet may have put the name and the start of the address in one cell.
    if (quote != kNone && !IsBlank(line.substr(quote)) &&
        !ResemblesAddress(line.substr(end, quote - end))) {
      end = quote;
    }
  }
  return {std::string(absl::StripAsciiWhitespace(line.substr(start, end - start))),
          line.substr(end)};
}

// For a line that cannot be read: whether its GID comes after several plain words.
absl::Status CheckOneWordName(const std::string& line) {
  const std::vector<std::string> fields = SplitFields(line);
  const auto gid = std::find_if(fields.begin(), fields.end(), [](const std::string& field) {
    return field.find_first_of(".:") != kNone;
  });
  if (gid == fields.end() || gid - fields.begin() < 2 || !ParseGid(*gid).ok() ||
      absl::StartsWithIgnoreCase(*(gid - 1), "gid")) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      Quote(absl::StrJoin(fields.begin(), gid, " ")) +
      " stands before the address, where only a name of one word may; write each line as in "
      "`cache 192.0.2.10,qpn=0x1a3`");
}

absl::StatusOr<NamedAddress> ParseLine(const std::string& line, size_t number, Names names) {
  const absl::StatusOr<Address> whole = ParseAddress(line);
  if (whole.ok()) {
    if (names == Names::kOptional) return NamedAddress{"", *whole, number};
    return absl::InvalidArgumentError(absl::StrCat(
        "the address has no name; put one first, as in `cache ", ToString(*whole), "`"));
  }
  const auto [name, rest] = SplitName(line);
  const absl::StatusOr<Address> address = ParseAddress(rest);
  if (!address.ok()) RDMAD_RETURN_IF_ERROR(CheckOneWordName(line));
  // If the first field was meant as the address, the rest is its tail, even where that parses
  // alone, as "lid=5" does.
  const bool starts_with_address = ResemblesAddress(name) || absl::StrContains(name, "[") ||
                                   absl::StartsWithIgnoreCase(rest, " address:");
  if (IsBlank(rest) || (starts_with_address && (!address.ok() || address->gid.IsZero()))) {
    return whole.status();
  }
  RDMAD_RETURN_IF_ERROR(address.status());
  RDMAD_RETURN_IF_ERROR(ValidateName("name", name));
  if (const absl::StatusOr<Gid> gid = ParseGid(name);
      names == Names::kOptional && gid.ok() && *gid != address->gid) {
    return absl::InvalidArgumentError("there are two addresses; put each on a line of its own");
  }
  return NamedAddress{name, *address, number};
}

}  // namespace

absl::StatusOr<std::vector<NamedAddress>> ParseAddressList(std::string_view text, Names names) {
  RDMAD_ASSIGN_OR_RETURN(const std::vector<std::string> lines, SplitLines(text));
  std::vector<NamedAddress> list;
  bool after_header = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    const size_t number = i + 1;
    std::string line = WithoutComment(lines[i]);
    if (IsBlank(line) || line.starts_with("```")) continue;
    if (i + 1 < lines.size() && IsPerftestPair(line, lines[i + 1])) {
      absl::StrAppend(&line, " ", WithoutComment(lines[++i]));
    }
    absl::StatusOr<NamedAddress> entry = ParseLine(line, number, names);
    if (entry.ok()) {
      list.push_back(*std::move(entry));
    } else if (!list.empty() || after_header) {
      return AtLine(number, entry.status());
    } else if (IsTitle(line)) {
      after_header = IsHeader(line);
    } else {
      return AtLine(number,
                    absl::InvalidArgumentError(absl::StrCat(
                        entry.status().message(),
                        ResemblesAddress(line) ? "" : "; if this is a title, start it with #")));
    }
  }
  if (list.empty()) {
    return absl::InvalidArgumentError(
        "the list holds no address; give one on each line, as in `cache 192.0.2.10,qpn=0x1a3`");
  }
  return list;
}

}  // namespace rdmad
