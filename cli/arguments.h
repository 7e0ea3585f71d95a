// Arguments that several commands share. Text is checked here, before it enters a request, because
// Protobuf cannot carry a string that is not UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/address_list.h"
#include "rdmad/v1/common.pb.h"

namespace rdmad::cli {

// Items in each batch call: small enough for gRPC's 4 MiB, even with the longest names and blobs.
inline constexpr size_t kBatchSize = 2000;

inline constexpr char kDeviceHelp[] =
    "The device, as `rdmactl devices` names it, with :PORT if it has several (default: the first)";

// "NAME" or "handle=N".
absl::StatusOr<v1::ObjectRef> ParseReference(const std::string& text);

// An empty name is the default device.
absl::Status ValidateDeviceName(const std::string& name);

absl::StatusOr<std::vector<NamedAddress>> ReadAddressList(const std::string& path, Names names);

// Notes the failures among a batch's results on standard error, up to a screenful.
class FailureNotes {
 public:
  void Add(const std::string& item, const absl::Status& status);
  size_t count() const { return count_; }

 private:
  size_t count_ = 0;
};

}  // namespace rdmad::cli
