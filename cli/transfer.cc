#include "cli/transfer.h"

#include <fcntl.h>

#include "absl/strings/str_replace.h"
#include "cli/arguments.h"
#include "cli/support/stream_protocol.h"
#include "common/base/text.h"

namespace rdmad::cli {

void EndpointArguments::AddTo(Command command, const std::string& path_help) {
  command.Text("ENDPOINT", path, path_help).Required();
  command.Flag("--datagram", datagram,
               "Use datagrams, not reliable messages: they can be lost, and hold at most one MTU");
  command.Text("--device", device, kDeviceHelp);
}

absl::StatusOr<MemberPath> EndpointArguments::Check() const {
  RDMAD_RETURN_IF_ERROR(ValidateDeviceName(device));
  RDMAD_ASSIGN_OR_RETURN(MemberPath member, ParseMemberPath(path));
  if (member.name.empty()) {
    return UsageError(Quote(path) + " names only a group; give GROUP/NAME, as in shop/cache");
  }
  return member;
}

// clang-tidy does not see the write through a pointer to member.
// NOLINTBEGIN(performance-unnecessary-value-param)
absl::StatusOr<std::unique_ptr<Endpoint>> OpenDeepest(const Client& client, const std::string& path,
                                                      EndpointOptions options,
                                                      uint32_t EndpointOptions::*depth,
                                                      std::span<const uint32_t> depths) {
  absl::StatusOr<std::unique_ptr<Endpoint>> endpoint;
  for (const uint32_t candidate : depths) {
    options.*depth = candidate;
    endpoint = Endpoint::Open(client, path, options);
    // Memlock gives the first, and a depth above the device's limit the second.
    const bool maybe_too_deep =
        absl::IsResourceExhausted(endpoint.status()) || absl::IsInvalidArgument(endpoint.status());
    if (!maybe_too_deep) break;
  }
  return endpoint;
}
// NOLINTEND(performance-unnecessary-value-param)

std::string WithoutOutcome(const absl::Status& status) {
  return absl::StrReplaceAll(
      status.message(), {{" (not delivered)", ""}, {" (unknown whether it was delivered)", ""}});
}

void WidenPipe(int descriptor) {
  constexpr int kBytes = stream::kPieceBytes;
  // A failure costs only speed.
  if (fcntl(descriptor, F_GETPIPE_SZ) < kBytes) fcntl(descriptor, F_SETPIPE_SZ, kBytes);
}

}  // namespace rdmad::cli
