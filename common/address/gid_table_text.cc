#include "common/address/gid_table_text.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/address/gid_rows.h"
#include "common/address/pasted_text.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

class TableReader {
 public:
  absl::Status ReadLine(const std::vector<std::string>& fields) {
    if (IsDevinfoRow(fields)) {
      RDMAD_ASSIGN_OR_RETURN(const GidEntry entry, ParseDevinfoRow(fields));
      return Add(DevinfoPort(), entry);
    }
    if (IsShowGidsRow(fields)) {
      RDMAD_ASSIGN_OR_RETURN(const ShowGidsRow row, ParseShowGidsRow(fields));
      Port& port = PortNamed(row.port_name);
      port.shows_netdevs = true;
      return Add(port, row.entry);
    }
    const std::string key = absl::AsciiStrToLower(fields[0]);
    saw_show_gids_ |= key.starts_with("n_gids_found") || (key == "dev" && fields.size() > 3 &&
                                                          absl::EqualsIgnoreCase(fields[3], "gid"));
    return fields.size() == 2 || fields.size() == 3 ? ReadHeading(key, fields[1])
                                                    : absl::OkStatus();
  }

  absl::StatusOr<std::vector<GidTable>> Finish() const {
    if (ports_.empty() && saw_show_gids_) {
      return absl::FailedPreconditionError(
          "show_gids found no GID, so no interface of an adapter is up in that network namespace; "
          "run it on the host, or give the container the host's network or an interface of its "
          "own");
    }
    if (ports_.empty()) {
      return absl::InvalidArgumentError(
          "there is no GID table in the text; save the output of `show_gids` or `ibv_devinfo -v`");
    }
    if (std::ranges::none_of(ports_, &Port::has_something_to_judge)) {
      return absl::InvalidArgumentError(
          "this output of ibv_devinfo lists no GIDs; save that of `ibv_devinfo -v`");
    }
    std::vector<GidTable> tables;
    tables.reserve(ports_.size());
    for (const Port& port : ports_) tables.push_back(ToTable(port));
    return tables;
  }

 private:
  struct Port {
    std::string name;
    std::optional<LinkLayer> link_layer;  // Only ibv_devinfo states it.
    bool shows_netdevs = false;
    std::map<uint32_t, GidEntry> entries;
    bool iwarp = false;
    bool verbose = false;  // It would have listed GIDs, had there been any.
    std::string state = "PORT_ACTIVE";

    bool has_something_to_judge() const {
      return !entries.empty() || iwarp || verbose || state != "PORT_ACTIVE";
    }
  };

  absl::Status ReadHeading(const std::string& key, const std::string& value) {
    if (key == "hca_id:") {
      RDMAD_RETURN_IF_ERROR(ValidateName("device name", value));
      device_ = value;
      port_number_ = 1;
      iwarp_ = false;
    } else if (key == "transport:") {
      iwarp_ = absl::EqualsIgnoreCase(value, "iwarp");
    } else if (key == "state:" && absl::StartsWithIgnoreCase(value, "port_")) {
      DevinfoPort().state = absl::AsciiStrToUpper(value);
    } else if (key == "gid_tbl_len:") {
      DevinfoPort().verbose = true;
    } else if (const auto number = ParseDigits(value, 10); key == "port:" && number) {
      port_number_ = *number;
    } else if (key == "link_layer:") {
      DevinfoPort().link_layer =
          absl::EqualsIgnoreCase(value, "ethernet") ? LinkLayer::kEthernet : LinkLayer::kInfiniBand;
    }
    return absl::OkStatus();
  }

  static absl::Status Add(Port& port, GidEntry entry) {
    if (entry.gid.IsEmptySlot()) entry.gid = {};
    // An iWARP port's GID is its MAC, and then zeros.
    const auto tail = std::span(entry.gid.bytes).subspan(6);
    port.iwarp |= !entry.gid.IsZero() && std::ranges::count(tail, 0) == std::ssize(tail);
    GidEntry& slot = port.entries.try_emplace(entry.index, entry).first->second;
    if (slot.gid != entry.gid) {
      return absl::InvalidArgumentError(absl::StrCat(
          "index ", entry.index, " of ", port.name, " appears with two GIDs; save one ",
          "host's output in each file, with its hca_id and port lines"));
    }
    // Where a file holds both tools' output, show_gids has more to say.
    if (slot.netdev.empty() && !entry.netdev.empty()) slot = entry;
    return absl::OkStatus();
  }

  static GidTable ToTable(const Port& port) {
    GidTable table{.port_name = port.name, .shows_netdevs = port.shows_netdevs};
    for (const auto& [index, entry] : port.entries) table.entries.push_back(entry);
    const bool looks_like_infiniband =
        std::all_of(table.entries.begin(), table.entries.end(), [&](const GidEntry& entry) {
          return LooksLikeInfiniBand(entry) &&
                 (port.shows_netdevs || entry.protocol != Protocol::kRoceV1);
        });
    table.link_layer = port.link_layer.value_or(looks_like_infiniband ? LinkLayer::kInfiniBand
                                                                      : LinkLayer::kEthernet);
    if (table.link_layer == LinkLayer::kInfiniBand) {
      for (GidEntry& entry : table.entries) entry.protocol = Protocol::kInfiniBand;
    }
    if (port.iwarp) {
      table.problem = absl::FailedPreconditionError(absl::StrCat(
          port.name,
          " is iWARP, which rdmad does not support, and its GID is only a MAC; switch the ",
          "adapter to RoCE if it can, or use soft:INTERFACE on its network"));
    }
    WarnOfState(port, table);
    if (table.link_layer == LinkLayer::kEthernet) GuessVersions(table);
    return table;
  }

  static void WarnOfState(const Port& port, GidTable& table) {
    if (port.state == "PORT_DOWN") {
      table.warnings.emplace_back(
          "the port is down; check its cable and its switch port, and `ip link`");
    } else if (port.state != "PORT_ACTIVE") {
      table.warnings.push_back(
          absl::StrCat("the port is not active but ", Quote(port.state),
                       "; on InfiniBand, check that a subnet manager is running"));
    }
  }

  // The kernel gives each address a RoCE v1 entry, and then its v2 twin.
  static void GuessVersions(GidTable& table) {
    std::map<decltype(Gid::bytes), GidEntry*> earlier;
    for (GidEntry& entry : table.entries) {
      if (entry.protocol != Protocol::kUnspecified || entry.gid.IsZero()) continue;
      GidEntry* twin = std::exchange(earlier[entry.gid.bytes], &entry);
      if (twin == nullptr || twin->protocol != Protocol::kUnspecified) continue;
      twin->protocol = Protocol::kRoceV1;
      entry.protocol = Protocol::kRoceV2;
    }
    if (earlier.empty()) return;
    table.warnings.emplace_back(
        "this table gives no RoCE versions, so of two equal entries the later is taken for v2; "
        "show_gids gives them");
  }

  Port& DevinfoPort() {
    Port& port = PortNamed(absl::StrCat(device_, ":", port_number_));
    port.iwarp |= iwarp_;
    return port;
  }

  Port& PortNamed(const std::string& name) {
    const auto [found, is_new] = positions_.try_emplace(name, ports_.size());
    if (is_new) ports_.push_back({name});
    return ports_[found->second];
  }

  std::vector<Port> ports_;
  std::map<std::string, size_t> positions_;
  // Where ibv_devinfo has got to. These first values serve output that was cut down by grep.
  std::string device_ = "unnamed";
  uint64_t port_number_ = 1;
  bool iwarp_ = false;
  bool saw_show_gids_ = false;
};

}  // namespace

absl::StatusOr<std::vector<GidTable>> ParseGidTables(std::string_view text) {
  RDMAD_ASSIGN_OR_RETURN(const std::vector<std::string> lines, SplitLines(text));
  TableReader reader;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::vector<std::string> fields = SplitFields(lines[i]);
    if (fields.empty() || fields[0].starts_with('#')) continue;
    if (const absl::Status status = reader.ReadLine(fields); !status.ok()) {
      return AtLine(i + 1, status);
    }
  }
  return reader.Finish();
}

}  // namespace rdmad
