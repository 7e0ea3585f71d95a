#include "dataplane/device/queue_limits.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad::device {
namespace {

absl::Status ValidateDepth(const Info& info, const char* queue, uint32_t depth, uint32_t limit) {
  if (depth >= 1 && depth <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(info.name, " cannot make a ", queue,
                                                 " queue of depth ", depth,
                                                 "; give a depth from 1 to ", limit));
}

}  // namespace

absl::Status CheckHasUd(const Info& info) {
  if (info.has_ud) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      info.name,
      " is used with RC alone, as it has no UD or the daemon has --link rc, so it has no ",
      "datagrams and no address handles; use messages"));
}

absl::Status ValidateQueuePair(const Info& info, const QueuePairOptions& options) {
  if (options.reliable && !info.has_rc) {
    return absl::UnimplementedError(info.name + " is used with UD alone");
  }
  if (!options.reliable) RDMAD_RETURN_IF_ERROR(CheckHasUd(info));
  RDMAD_RETURN_IF_ERROR(ValidateDepth(info, "send", options.send_depth, info.max_queue_depth));
  return ValidateDepth(info, "receive", options.receive_depth, info.max_queue_depth);
}

absl::Status ValidateCompletionQueue(const Info& info, size_t engines, size_t engine,
                                     uint32_t depth) {
  if (engine >= engines) {
    return absl::InvalidArgumentError(absl::StrCat(info.name, " has no channel for engine ", engine,
                                                   "; give a number below ", engines));
  }
  return ValidateDepth(info, "completion", depth, info.max_completion_depth);
}

absl::Status ApplyOptions(const Options& options, GidTable& table) {
  table.defaults.traffic_class = options.traffic_class.value_or(table.defaults.traffic_class);
  table.defaults.service_level = options.service_level;
  absl::Status fits =
      ValidateRouteOptions({.service_level = options.service_level}, table.link_layer);
  if (fits.ok()) return fits;
  return absl::FailedPreconditionError(
      absl::StrCat("--service-level does not suit ", table.port_name, ": ", fits.message()));
}

}  // namespace rdmad::device
