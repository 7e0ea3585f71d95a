#include "server/device_selection.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"

namespace rdmad::server {
namespace {

constexpr char kDefaultSoftAddress[] = "127.0.0.1";

std::string NameOf(const device::VerbsPort& port) {
  return absl::StrCat(port.name, ":", port.port);
}

// What follows `prefix`, in any letter case; nullopt if it is not there.
std::optional<std::string> After(const std::string& spec, absl::string_view prefix) {
  if (!absl::StartsWithIgnoreCase(spec, prefix)) return std::nullopt;
  return spec.substr(prefix.size());
}

// Takes ",rail=LABEL" off the end of `spec`. Labels are compared in lower case.
absl::StatusOr<std::string> TakeRail(std::string& spec) {
  const size_t comma = spec.find(',');
  if (comma == std::string::npos) return "";
  const std::optional<std::string> label =
      After(absl::StrReplaceAll(spec.substr(comma + 1), {{" ", ""}}), "rail=");
  if (!label) {
    return absl::InvalidArgumentError(
        absl::StrCat("--device ", Quote(spec), " has something other than rail=LABEL after its ",
                     "comma; repeat --device for each port"));
  }
  RDMAD_RETURN_IF_ERROR(ValidateName("rail label", *label));
  spec = std::string(absl::StripAsciiWhitespace(spec.substr(0, comma)));
  return absl::AsciiStrToLower(*label);
}

absl::Status NoMatch(const std::string& spec, const std::vector<device::VerbsPort>& ports) {
  std::vector<std::string> names;
  for (const device::VerbsPort& port : ports) {
    const std::string netdevs = absl::StrJoin(port.netdevs, ", ");
    names.push_back(NameOf(port) + (netdevs.empty() ? "" : " (" + netdevs + ")"));
  }
  return absl::NotFoundError(
      absl::StrCat("--device ", Quote(spec), " matches no RDMA port; ",
                   names.empty() ? "this host has none, so use"
                                 : "choose from " + absl::StrJoin(names, ", ") + ", or use",
                   " soft:ADDRESS or soft:INTERFACE"));
}

}  // namespace

absl::StatusOr<std::vector<SelectedDevice>> SelectDevices(
    const std::vector<std::string>& specs, const std::vector<device::VerbsPort>& ports) {
  std::vector<SelectedDevice> selected;
  if (specs.empty()) {
    for (const device::VerbsPort& port : ports) selected.push_back({.verbs = port});
    if (ports.empty()) selected.push_back({.soft = kDefaultSoftAddress, .named = true});
    return selected;
  }
  std::vector<std::string> taken;
  for (const std::string& typed : specs) {
    std::string spec(absl::StripAsciiWhitespace(typed));
    RDMAD_ASSIGN_OR_RETURN(const std::string rail, TakeRail(spec));
    const size_t first = selected.size();
    const std::optional<std::string> soft = After(spec, "soft:");
    const std::optional<std::string> netdev = After(spec, "netdev=");
    if (soft && !soft->empty()) selected.push_back({.soft = *soft});
    for (const device::VerbsPort& port : ports) {
      if (netdev ? std::count(port.netdevs.begin(), port.netdevs.end(), *netdev) != 0
                 : spec == port.name || spec == NameOf(port)) {
        selected.push_back({.verbs = port, .netdev = netdev.value_or("")});
      }
    }
    if (selected.size() == first) return NoMatch(spec, ports);
    selected.back().named = selected.size() == first + 1;
    for (size_t i = first; i < selected.size(); ++i) {
      const std::string name = soft ? "soft:" + *soft : NameOf(selected[i].verbs);
      if (std::count(taken.begin(), taken.end(), name) != 0) {
        return absl::InvalidArgumentError(
            absl::StrCat("--device selects ", Quote(name), " twice; name each port once"));
      }
      taken.push_back(name);
      selected[i].rail = rail;
    }
  }
  return selected;
}

}  // namespace rdmad::server
