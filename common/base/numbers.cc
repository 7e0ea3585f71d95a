#include "common/base/numbers.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad {
namespace {

constexpr char kNumberRemedy[] = "give a whole number from 0 up, such as 42 or 0x2a";
constexpr char kSizeRemedy[] = "give a whole number of bytes, such as 64, 4k or 1MiB";

absl::Status Refuse(const std::string& text, const char* problem, const char* remedy) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " ", problem, "; ", remedy));
}

struct Quantity {
  uint64_t value = 0;
  absl::string_view unit;  // A part of the text.
};

absl::StatusOr<Quantity> ParseQuantity(const std::string& text, const char* remedy) {
  const absl::string_view plain = absl::StripAsciiWhitespace(text);
  if (absl::StartsWith(plain, "-")) return Refuse(text, "is negative", remedy);
  const bool hex = absl::StartsWithIgnoreCase(plain, "0x");
  Quantity quantity;
  const auto [rest, error] = std::from_chars(
      plain.data() + (hex ? 2 : 0), plain.data() + plain.size(), quantity.value, hex ? 16 : 10);
  if (error == std::errc::result_out_of_range) return Refuse(text, "is too large", remedy);
  if (error != std::errc()) return Refuse(text, "is not a number", remedy);
  quantity.unit = absl::StripAsciiWhitespace(rest);
  return quantity;
}

}  // namespace

absl::StatusOr<uint64_t> ParseNumber(const std::string& text) {
  RDMAD_ASSIGN_OR_RETURN(const Quantity quantity, ParseQuantity(text, kNumberRemedy));
  if (!quantity.unit.empty()) return Refuse(text, "is not a whole number", kNumberRemedy);
  return quantity.value;
}

absl::StatusOr<uint64_t> ParseSize(const std::string& text) {
  RDMAD_ASSIGN_OR_RETURN(const Quantity quantity, ParseQuantity(text, kSizeRemedy));
  const std::string unit = absl::AsciiStrToLower(quantity.unit);
  if (unit.empty() || unit == "b") return quantity.value;
  const size_t power = std::string_view("kmgt").find(unit.front());
  const std::string tail = unit.substr(1);
  if (power == std::string_view::npos || !(tail.empty() || tail == "b" || tail == "ib")) {
    return Refuse(text, "is not a size", kSizeRemedy);
  }
  const size_t shift = 10 * (power + 1);
  if (quantity.value > std::numeric_limits<uint64_t>::max() >> shift) {
    return Refuse(text, "is too large", kSizeRemedy);
  }
  return quantity.value << shift;
}

}  // namespace rdmad
