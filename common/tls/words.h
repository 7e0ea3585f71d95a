// How times and hosts are written in messages and certificates.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace rdmad::tls {

// RFC 3339, in UTC.
std::string TimeText(absl::Time time);

bool IsIpAddress(const std::string& host);

// An address or a host name in its usual form: lower case, no brackets. Nothing if it is neither.
std::optional<std::string> NormalHost(std::string_view text);

}  // namespace rdmad::tls
