// Lists of nodes, as people type them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/support/command_line.h"

namespace rdmad::cli {

inline constexpr char kNodeListHelp[] = "Nodes, as in a,b or gpu[01-16,20], or @FILE";

// Every error is a usage error.
absl::StatusOr<std::set<std::string>> ReadNodeLists(const std::vector<std::string>& lists);

struct ExpectArguments {
  std::vector<std::string> lists;
  std::vector<std::string> further_words;  // As in `--expect a b c`.
};

void AddExpectOption(Command command, ExpectArguments& arguments);
absl::StatusOr<std::set<std::string>> ExpectedNodes(const ExpectArguments& arguments);

}  // namespace rdmad::cli
