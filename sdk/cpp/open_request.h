#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "rdmad/endpoint_options.h"

namespace rdmad::sdk {

// For an endpoint that joins later.
absl::StatusOr<v1::OpenEndpointRequest> OpenRequest(std::string_view path,
                                                    const EndpointOptions& options);

}  // namespace rdmad::sdk
