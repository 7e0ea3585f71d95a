#include "server/directory/census.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::directory {
namespace {

constexpr size_t kMaxExpectedNodes = 10'000;

AbsentNode VanishedNode(const std::string& node) {
  return {node, "vanished", "vanished without leaving: its daemon died, or is cut off",
          "check its host and its daemon; if it is gone for good, use `rdmactl node forget`"};
}

AbsentNode MissingNode(const std::string& node) {
  return {node, "missing", "is expected, but is not in the directory",
          "start its daemon with this directory, or check the name in `rdmactl group show nodes`"};
}

// Each node stands for one name at most, so that "n1" does not answer for both "n1.a" and "n1.b".
std::vector<std::string> UnmatchedNames(const std::set<std::string>& expected,
                                        const std::set<std::string>& nodes) {
  std::multiset<std::string> spare;
  for (const std::string& node : nodes) {
    if (!expected.contains(node)) spare.insert(absl::AsciiStrToLower(node));
  }
  std::vector<std::string> unmatched;
  for (const std::string& name : expected) {
    if (nodes.contains(name)) continue;
    const std::string lower = absl::AsciiStrToLower(name);
    auto match = spare.find(lower);
    if (match == spare.end()) match = spare.find(lower.substr(0, lower.find('.')));
    if (const auto longer = spare.lower_bound(lower + '.');
        match == spare.end() && longer != spare.end() && longer->starts_with(lower + '.')) {
      match = longer;
    }
    if (match == spare.end()) {
      unmatched.push_back(name);
    } else {
      spare.erase(match);
    }
  }
  return unmatched;
}

}  // namespace

absl::StatusOr<std::vector<Member>> ListNodes(Directory& directory) {
  constexpr size_t kPage = 500;
  for (std::vector<Member> nodes;;) {
    RDMAD_ASSIGN_OR_RETURN(
        const std::vector<Member> page,
        directory.ListMembers(kNodesGroup, nodes.empty() ? "" : nodes.back().name, kPage));
    nodes.insert(nodes.end(), page.begin(), page.end());
    if (page.size() < kPage) return nodes;
  }
}

absl::StatusOr<Census> TakeCensus(Directory& directory, const std::set<std::string>& expected) {
  if (expected.size() > kMaxExpectedNodes) {
    return absl::InvalidArgumentError(absl::StrCat(
        expected.size(), " nodes are expected; give up to ", kMaxExpectedNodes, " at a time"));
  }
  for (const std::string& name : expected) RDMAD_RETURN_IF_ERROR(ValidateName("node name", name));
  Census census;
  // In this order, a node whose lease ends between the two lists is in both, and not in neither.
  RDMAD_ASSIGN_OR_RETURN(census.present, ListNodes(directory));
  RDMAD_ASSIGN_OR_RETURN(const std::vector<std::string> vanished, directory.ListVanished());
  std::set<std::string> known(vanished.begin(), vanished.end());
  std::erase_if(census.present, [&](const Member& node) { return known.contains(node.name); });
  for (const Member& node : census.present) known.insert(node.name);
  for (const std::string& node : vanished) census.absent.push_back(VanishedNode(node));
  for (const std::string& name : UnmatchedNames(expected, known)) {
    census.absent.push_back(MissingNode(name));
  }
  return census;
}

absl::StatusOr<std::vector<std::string>> ForgetNodes(Directory& directory,
                                                     const std::set<std::string>& names) {
  RDMAD_ASSIGN_OR_RETURN(std::vector<std::string> vanished, directory.ListVanished());
  for (const std::string& name : names) {
    if (std::ranges::binary_search(vanished, name)) continue;
    return absl::NotFoundError(absl::StrCat(
        "no node named ", Quote(name),
        " has vanished; give a name that `rdmactl doctor --cluster` lists so, which a killed "
        "daemon is once its lease has ended"));
  }
  if (!names.empty()) vanished = std::vector(names.begin(), names.end());
  RDMAD_RETURN_IF_ERROR(directory.ForgetVanished(vanished));
  return vanished;
}

}  // namespace rdmad::directory
