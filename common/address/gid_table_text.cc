#include "common/address/gid_table_text.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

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
    return fields.size() == 2 ? ReadHeading(absl::AsciiStrToLower(fields[0]), fields[1])
                              : absl::OkStatus();
  }

  absl::StatusOr<std::vector<GidTable>> Finish() const {
    if (std::all_of(ports_.begin(), ports_.end(),
                    [](const Port& port) { return port.entries.empty(); })) {
      return absl::InvalidArgumentError(
          ports_.empty()
              ? "there is no GID table in the text; save the output of `show_gids` or "
                "`ibv_devinfo -v`"
              : "this output of ibv_devinfo lists no GIDs; save that of `ibv_devinfo -v`");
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
  };

  absl::Status ReadHeading(const std::string& key, const std::string& value) {
    if (key == "hca_id:") {
      RDMAD_RETURN_IF_ERROR(ValidateName("device name", value));
      device_ = value;
      port_number_ = 1;
    } else if (const auto number = ParseDigits(value, 10); key == "port:" && number) {
      port_number_ = *number;
    } else if (key == "link_layer:") {
      DevinfoPort().link_layer =
          absl::EqualsIgnoreCase(value, "ethernet") ? LinkLayer::kEthernet : LinkLayer::kInfiniBand;
    }
    return absl::OkStatus();
  }

  static absl::Status Add(Port& port, const GidEntry& entry) {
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
    return table;
  }

  Port& DevinfoPort() { return PortNamed(absl::StrCat(device_, ":", port_number_)); }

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
