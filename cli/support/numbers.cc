#include "cli/support/numbers.h"

#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "common/base/text.h"

namespace rdmad::cli {

absl::StatusOr<double> ParseSeconds(const std::string& text) {
  constexpr double kMaxSeconds = 365 * 24 * 3600;
  double seconds = -1;
  if (absl::Duration duration; absl::ParseDuration(text, &duration)) {
    seconds = absl::ToDoubleSeconds(duration);
  } else if (!absl::SimpleAtod(text, &seconds)) {
    seconds = -1;
  }
  if (seconds >= 0 && seconds <= kMaxSeconds) return seconds;
  return absl::InvalidArgumentError(
      Quote(text) + " is not a time from 0 to a year; give seconds, such as 10, 0.5 or 500ms");
}

}  // namespace rdmad::cli
