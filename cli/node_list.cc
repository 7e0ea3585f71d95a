#include "cli/node_list.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/support/input.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::cli {
namespace {

constexpr size_t kMaxListedNodes = 10'000;

absl::Status TooManyNodes() {
  return absl::InvalidArgumentError(
      absl::StrCat("the list has more than ", kMaxListedNodes, " nodes; give fewer at a time"));
}

absl::Status BadNodeRange(const std::string& word) {
  return absl::InvalidArgumentError(
      Quote(word) + " has a range that cannot be read; write it as in gpu[01-16,20]");
}

// The numbers of "01-03,7". The first of a range sets its width, as in Slurm.
absl::StatusOr<std::vector<std::string>> NumbersIn(const std::string& ranges,
                                                   const std::string& word) {
  std::vector<std::string> numbers;
  for (const absl::string_view range : absl::StrSplit(ranges, ',')) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, '-');
    uint32_t first = 0;
    uint32_t last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || last < first) {
      return BadNodeRange(word);
    }
    if (numbers.size() + (last - first) >= kMaxListedNodes) return TooManyNodes();
    const int width = static_cast<int>(absl::StripAsciiWhitespace(ends.front()).size());
    if (std::cmp_greater(width, kMaxNameBytes)) return BadNodeRange(word);
    for (uint64_t n = first; n <= last; ++n) numbers.push_back(absl::StrFormat("%0*d", width, n));
  }
  return numbers;
}

absl::Status AddNodesOfWord(const std::string& word, std::set<std::string>& nodes) {
  std::vector<std::string> names{""};
  for (size_t at = 0; at < word.size();) {
    std::vector<std::string> parts;
    const size_t end = word.find(word[at] == '[' ? ']' : '[', at);
    if (word[at] != '[') {
      parts = {word.substr(at, std::min(end - at, kMaxNameBytes + 1))};
      at = end;
    } else if (end != std::string::npos) {
      RDMAD_ASSIGN_OR_RETURN(parts, NumbersIn(word.substr(at + 1, end - at - 1), word));
      at = end + 1;
    } else {
      return BadNodeRange(word);
    }
    if (names.size() * parts.size() > kMaxListedNodes) return TooManyNodes();
    for (const std::string& start : std::exchange(names, {})) {
      for (const std::string& part : parts) names.push_back(start + part);
    }
    RDMAD_RETURN_IF_ERROR(ValidateName("node name", names.back()));
  }
  nodes.insert(names.begin(), names.end());
  return nodes.size() > kMaxListedNodes ? TooManyNodes() : absl::OkStatus();
}

absl::StatusOr<std::set<std::string>> ParseNodeList(std::string_view text) {
  std::set<std::string> nodes;
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // An editor's byte order mark.
  for (const absl::string_view line : absl::StrSplit(std::string(text), '\n')) {
    const std::string words(line.substr(0, line.find('#')));
    for (size_t start = 0, end = 0; start < words.size(); start = ++end) {
      for (bool in_range = false; end < words.size(); ++end) {
        const char c = words[end];
        if (!in_range && (c == ',' || c == ';' || absl::ascii_isspace(c))) break;
        in_range = c == '[' || (in_range && c != ']');
      }
      if (end > start)
        RDMAD_RETURN_IF_ERROR(AddNodesOfWord(words.substr(start, end - start), nodes));
    }
  }
  return nodes;
}

}  // namespace

absl::StatusOr<std::set<std::string>> ReadNodeLists(const std::vector<std::string>& lists) {
  std::set<std::string> nodes;
  for (const std::string& list : lists) {
    auto parsed =
        list.starts_with('@') ? ParseFile(list.substr(1), 4, ParseNodeList) : ParseNodeList(list);
    if (!parsed.ok()) return UsageError(std::string(parsed.status().message()));
    // Usually a shell variable that was not set. Expecting nothing would hide every absence.
    if (parsed->empty()) {
      return UsageError("the list " + Quote(list) + " names no node; give some, as in a,b");
    }
    nodes.merge(*parsed);
    if (nodes.size() > kMaxListedNodes) return UsageError(std::string(TooManyNodes().message()));
  }
  return nodes;
}

void AddExpectOption(Command command, ExpectArguments& arguments) {
  command.Texts("--expect", arguments.lists, absl::StrCat(kNodeListHelp, ", that must be there"));
  command.Texts("NODE", arguments.further_words, "More nodes for --expect");
}

absl::StatusOr<std::set<std::string>> ExpectedNodes(const ExpectArguments& arguments) {
  if (arguments.lists.empty() && !arguments.further_words.empty()) {
    return UsageError("the argument " + Quote(arguments.further_words.front()) +
                      " was not expected; nodes that must be there follow --expect");
  }
  std::vector<std::string> lists = arguments.lists;
  lists.insert(lists.end(), arguments.further_words.begin(), arguments.further_words.end());
  return ReadNodeLists(lists);
}

}  // namespace rdmad::cli
