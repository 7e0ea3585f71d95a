#include "cli/support/input.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

namespace rdmad::cli {
namespace {

using ::testing::HasSubstr;

Input InputOf(const std::string& text) {
  const os::Descriptor file(memfd_create("input", 0));
  EXPECT_EQ(write(file.get(), text.data(), text.size()), text.size());
  return Input::Open("/proc/self/fd/" + std::to_string(file.get())).value();
}

TEST(Input, LinesKeepTheirBytesAcrossReads) {
  const std::vector<std::string> lines = {"a\r\n", "\n", std::string(200'000, '\0') + "\n", "end"};
  Input input = InputOf(lines[0] + lines[1] + lines[2] + lines[3]);
  for (const std::string& line : lines) EXPECT_EQ(input.ReadLine(1 << 20).value(), line);
  EXPECT_EQ(input.ReadLine(1 << 20).value(), "");
}

TEST(Input, KnowsWhetherALineIsAtHand) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const os::Descriptor reader(ends[0]);
  const os::Descriptor writer(ends[1]);
  Input input = Input::Open("/proc/self/fd/" + std::to_string(reader.get())).value();
  EXPECT_FALSE(input.AwaitLine(9, {}).value());
  ASSERT_EQ(write(writer.get(), "a\nb", 3), 3);
  EXPECT_TRUE(input.AwaitLine(9, {}).value());
  EXPECT_EQ(input.ReadLine(9).value(), "a\n");
  EXPECT_FALSE(input.AwaitLine(9, {}).value());
  ASSERT_EQ(write(writer.get(), "c\n", 2), 2);
  EXPECT_TRUE(input.AwaitLine(9, {}).value());
  EXPECT_EQ(input.ReadLine(9).value(), "bc\n");
}

TEST(Input, EndlessInputStopsAtTheLimit) {
  Input input = Input::Open("/dev/zero").value();
  EXPECT_GT(input.ReadLine(100'000).value().size(), 100'000);
  EXPECT_GT(input.ReadAll(100'000).value().size(), 100'000);
  const auto parse = [](std::string_view text) -> absl::StatusOr<size_t> { return text.size(); };
  EXPECT_THAT(ParseFile("/dev/zero", 1, parse).status().ToString(), HasSubstr("larger than 1 MiB"));
}

TEST(Input, ErrorsNameTheFile) {
  EXPECT_THAT(Input::Open("/no/such").status().ToString(), HasSubstr("\"/no/such\": No such file"));
  EXPECT_THAT(Input::Open("/").value().ReadAll(1).status().ToString(), HasSubstr("directory"));
}

}  // namespace
}  // namespace rdmad::cli
