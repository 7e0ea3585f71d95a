#include "cli/support/numbers.h"

#include <gmock/gmock.h>

namespace rdmad::cli {
namespace {

using ::testing::HasSubstr;

template <typename Value>
std::string Error(const absl::StatusOr<Value>& result) {
  return std::string(result.status().message());
}

TEST(ParseNumber, ReadsDecimalAndHexadecimal) {
  EXPECT_EQ(ParseNumber("0").value(), 0);
  EXPECT_EQ(ParseNumber(" 42 ").value(), 42);
  EXPECT_EQ(ParseNumber("0X1a3").value(), 0x1a3);
  EXPECT_EQ(ParseNumber("18446744073709551615").value(), UINT64_MAX);
}

TEST(ParseNumber, LeadingZeroIsNotOctal) {
  EXPECT_EQ(ParseNumber("010").value(), 10);
  EXPECT_EQ(ParseNumber("09").value(), 9);
}

TEST(ParseNumber, NamesWhatIsWrong) {
  EXPECT_THAT(Error(ParseNumber("-1")), HasSubstr("negative"));
  EXPECT_THAT(Error(ParseNumber("18446744073709551616")), HasSubstr("too large"));
  EXPECT_THAT(Error(ParseNumber("0x10000000000000000")), HasSubstr("too large"));
  for (const char* text : {"", "0x", "0x-1", "ten", "1.5", "1e3", "4k", "1,000", "1 2"}) {
    EXPECT_THAT(Error(ParseNumber(text)), HasSubstr("such as 42")) << text;
  }
}

TEST(ParseSize, UnitsArePowersOf1024) {
  for (const char* text : {"4096", "4096B", "4k", "4K", "4kB", "4KiB", "4 kib", "0x1000"}) {
    EXPECT_EQ(ParseSize(text).value(), 4096) << text;
  }
  EXPECT_EQ(ParseSize("1MiB").value(), 1 << 20);
  EXPECT_EQ(ParseSize("64g").value(), uint64_t{64} << 30);
  EXPECT_EQ(ParseSize("0x1b").value(), 27);
}

TEST(ParseSize, RefusesOverflowAndUnknownUnits) {
  EXPECT_EQ(ParseSize("16777215T").value(), uint64_t{16777215} << 40);
  EXPECT_THAT(Error(ParseSize("16777216T")), HasSubstr("too large"));
  for (const char* text : {"", "k", "-4k", "4x", "4kk", "1.5M", "4 pages"}) {
    EXPECT_THAT(Error(ParseSize(text)), HasSubstr("such as 64, 4k or 1MiB")) << text;
  }
}

TEST(ParseSeconds, TakesAnOptionalUnit) {
  EXPECT_EQ(ParseSeconds("0").value(), 0);
  EXPECT_EQ(ParseSeconds("2.5").value(), 2.5);
  EXPECT_EQ(ParseSeconds("500ms").value(), 0.5);
  EXPECT_EQ(ParseSeconds("2m").value(), 120);
  for (const char* text : {"", "-1", "-1s", "nan", "inf", "1e300", "soon", "1,5"}) {
    EXPECT_THAT(Error(ParseSeconds(text)), HasSubstr("give seconds")) << text;
  }
}

}  // namespace
}  // namespace rdmad::cli
