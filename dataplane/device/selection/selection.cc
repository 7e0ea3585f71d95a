#include "dataplane/device/selection/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "dataplane/device/interfaces.h"

namespace rdmad::device {
namespace {

using Selection = std::vector<SelectedDevice>;

constexpr char kDefaultSoftAddress[] = "127.0.0.1";

std::string NameOf(const VerbsPort& port) { return absl::StrCat(port.name, ":", port.port); }

// What follows `prefix`, in any letter case; nullopt if it is not there.
std::optional<std::string> After(const std::string& spec, absl::string_view prefix) {
  if (!absl::StartsWithIgnoreCase(spec, prefix)) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(spec.substr(prefix.size())));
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

absl::Status NoMatch(const std::string& spec, const std::vector<VerbsPort>& ports) {
  std::vector<std::string> names;
  for (const VerbsPort& port : ports) {
    const std::string netdevs = absl::StrJoin(port.netdevs, ", ");
    names.push_back(NameOf(port) + (netdevs.empty() ? "" : " (" + netdevs + ")"));
  }
  return absl::NotFoundError(
      absl::StrCat("--device ", Quote(spec), " matches no RDMA port; ",
                   names.empty() ? "this host has none, so use"
                                 : "choose from " + absl::StrJoin(names, ", ") + ", or use",
                   " soft:ADDRESS, soft:INTERFACE or soft:subnet=SUBNET"));
}

absl::StatusOr<Subnet> ParseSubnet(const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  const absl::StatusOr<Gid> base = ParseGid(parts.first);
  const bool dotted = !absl::StrContains(parts.first, ':') && absl::StrContains(parts.first, '.');
  const int skipped = dotted ? 96 : 0;  // A GID maps IPv4 into its last 32 bits.
  int length = 0;
  if (base.ok() && absl::SimpleAtoi(parts.second, &length) && length >= 0 &&
      length <= 128 - skipped) {
    return Subnet{*base, skipped + length};
  }
  return absl::InvalidArgumentError(
      Quote(text) + " is not a subnet; write it as in subnet=10.1.0.0/16 or subnet=fd00:1::/64");
}

// Never empty.
absl::StatusOr<std::vector<InterfaceAddress>> AddressesIn(const Subnet& subnet,
                                                          const std::string& text) {
  RDMAD_ASSIGN_OR_RETURN(auto addresses, ListInterfaceAddresses());
  std::erase_if(addresses, [&](const auto& address) { return !subnet.Contains(address.gid); });
  if (!addresses.empty()) return addresses;
  return absl::NotFoundError("no interface of this host has an address in " + Quote(text) +
                             "; give one such an address, or take a subnet from `ip address`");
}

absl::StatusOr<Selection> MatchSoft(const std::string& where) {
  if (where.empty()) return Selection();
  const std::optional<std::string> text = After(where, "subnet=");
  if (!text) return Selection{{.soft = where}};
  RDMAD_ASSIGN_OR_RETURN(const Subnet subnet, ParseSubnet(*text));
  RDMAD_ASSIGN_OR_RETURN(const auto addresses, AddressesIn(subnet, *text));
  return Selection{{.soft = ToIpString(addresses.front().gid)}};
}

absl::StatusOr<Selection> MatchSubnet(const std::string& text,
                                      const std::vector<VerbsPort>& ports) {
  RDMAD_ASSIGN_OR_RETURN(const Subnet subnet, ParseSubnet(text));
  RDMAD_ASSIGN_OR_RETURN(const auto addresses, AddressesIn(subnet, text));
  Selection matches;
  for (const VerbsPort& port : ports) {
    if (std::any_of(addresses.begin(), addresses.end(), [&](const auto& address) {
          return std::count(port.netdevs.begin(), port.netdevs.end(), address.netdev) != 0;
        })) {
      matches.push_back({.verbs = port, .subnet = subnet});
    }
  }
  return matches;
}

bool FitsGlob(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

// lspci leaves out a domain of zero.
bool HasPciAddress(const std::filesystem::path& folder, const std::string& address) {
  std::error_code error;
  const std::string own = std::filesystem::read_symlink(folder / "device", error).filename();
  return !error &&
         (absl::EqualsIgnoreCase(own, address) || absl::EqualsIgnoreCase(own, "0000:" + address));
}

// As sysfs, ibv_devices or ibstat prints it.
bool HasNodeGuid(const std::filesystem::path& folder, const std::string& guid) {
  const auto digits = [](const std::string& text) {
    return absl::StrReplaceAll(absl::AsciiStrToLower(text), {{":", ""}, {"0x", ""}});
  };
  std::string own;
  return std::ifstream(folder / "node_guid") >> own && digits(own) == digits(guid);
}

absl::StatusOr<Selection> MatchSpec(const std::string& spec, const std::vector<VerbsPort>& ports,
                                    const std::filesystem::path& sysfs) {
  if (const auto soft = After(spec, "soft:")) return MatchSoft(*soft);
  if (const auto subnet = After(spec, "subnet=")) return MatchSubnet(*subnet, ports);
  const std::optional<std::string> netdev = After(spec, "netdev=");
  const std::optional<std::string> pci = After(spec, "pci=");
  const std::optional<std::string> guid = After(spec, "guid=");
  Selection matches;
  for (const VerbsPort& port : ports) {
    if (netdev) {
      const auto found = std::find_if(port.netdevs.begin(), port.netdevs.end(),
                                      [&](const auto& name) { return FitsGlob(*netdev, name); });
      if (found != port.netdevs.end()) matches.push_back({.verbs = port, .netdev = *found});
    } else if (FitsGlob(spec, port.name) || FitsGlob(spec, NameOf(port)) ||
               (pci && HasPciAddress(sysfs / port.name, *pci)) ||
               (guid && HasNodeGuid(sysfs / port.name, *guid))) {
      matches.push_back({.verbs = port});
    }
  }
  return matches;
}

bool IsPattern(const std::string& spec) {
  return After(spec, "subnet=") ||
         (!After(spec, "soft:") && spec.find_first_of("*?[") != std::string::npos);
}

}  // namespace

std::string SelectedDevice::name() const { return soft.empty() ? NameOf(verbs) : "soft:" + soft; }

absl::StatusOr<std::vector<SelectedDevice>> SelectDevices(const std::vector<std::string>& specs,
                                                          const std::vector<VerbsPort>& ports,
                                                          const std::filesystem::path& sysfs,
                                                          AbsentDevices* absent) {
  Selection selected;
  if (specs.empty()) {
    for (const VerbsPort& port : ports) selected.push_back({.verbs = port});
    if (ports.empty()) selected.push_back({.soft = kDefaultSoftAddress, .named = true});
    return selected;
  }
  std::set<std::string> seen;
  std::set<std::string> taken;
  for (const std::string& typed : specs) {
    std::string spec(absl::StripAsciiWhitespace(typed));
    RDMAD_ASSIGN_OR_RETURN(const std::string rail, TakeRail(spec));
    absl::StatusOr<Selection> found = MatchSpec(spec, ports, sysfs);
    if (found.ok() && found->empty()) found = NoMatch(spec, ports);
    if (absent != nullptr && absl::IsNotFound(found.status())) {
      absent->emplace_back(spec, found.status());
      continue;
    }
    RDMAD_ASSIGN_OR_RETURN(Selection matches, std::move(found));
    const bool takes_the_rest = IsPattern(spec) && seen.insert(spec).second;
    for (SelectedDevice& match : matches) {
      const std::string name = match.name();
      match.named = matches.size() == 1 && !takes_the_rest;
      match.rail = rail;
      match.spec = spec;
      if (taken.insert(name).second) {
        selected.push_back(match);
      } else if (!takes_the_rest) {
        return absl::InvalidArgumentError(
            absl::StrCat("--device selects ", Quote(name),
                         " twice; name each port once, and before any pattern that matches it"));
      }
    }
  }
  return selected;
}

}  // namespace rdmad::device
