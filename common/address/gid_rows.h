#pragma once

// Single lines of `show_gids` and `ibv_devinfo -v`, each already split by SplitFields.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/gid_choice.h"

namespace rdmad {

struct ShowGidsRow {
  std::string port_name;
  GidEntry entry;  // As printed, so an InfiniBand entry says RoCE v1.
};

// True also for a damaged row, so that it gives an error and is not passed over as a title.
bool IsShowGidsRow(const std::vector<std::string>& fields);
absl::StatusOr<ShowGidsRow> ParseShowGidsRow(const std::vector<std::string>& fields);

// Whether show_gids would print this for an InfiniBand port: v1, no netdev, and not IPv4.
bool LooksLikeInfiniBand(const GidEntry& entry);

// "GID[  3]: ::ffff:192.0.2.10, RoCE v2". InfiniBand ports and old versions print no protocol.
bool IsDevinfoRow(const std::vector<std::string>& fields);
absl::StatusOr<GidEntry> ParseDevinfoRow(const std::vector<std::string>& fields);

// "v2", "RoCEv2", "ib" and the like, in either case; kUnspecified for any other word.
Protocol ProtocolFromWord(const std::string& word);

}  // namespace rdmad
