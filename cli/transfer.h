// What send and recv share.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "cli/support/command_line.h"
#include "rdmad/addresses.h"
#include "rdmad/endpoint.h"

namespace rdmad::cli {

struct EndpointArguments {
  void AddTo(Command command, const std::string& path_help);
  absl::StatusOr<MemberPath> Check() const;
  v1::Service service() const { return datagram ? v1::SERVICE_DATAGRAMS : v1::SERVICE_MESSAGES; }

  std::string path;
  bool datagram = false;
  std::string device;
};

// Sets `depth` to each of `depths` in turn, until one fits memlock and the device.
absl::StatusOr<std::unique_ptr<Endpoint>> OpenDeepest(const Client& client, const std::string& path,
                                                      EndpointOptions options,
                                                      uint32_t EndpointOptions::*depth,
                                                      std::span<const uint32_t> depths);

// An error's text without its closing "(not delivered)" or the like. In a stream, that would be
// about one call and not about the payload.
std::string WithoutOutcome(const absl::Status& status);

// Lets a pipe hold a whole piece of a stream, which saves switches between its two programs.
void WidenPipe(int descriptor);

}  // namespace rdmad::cli
