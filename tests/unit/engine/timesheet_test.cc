#include "dataplane/engine/timesheet.h"

#include <gtest/gtest.h>

namespace rdmad::engine {
namespace {

os::Clock::time_point AtMicrosecond(int count) {
  return os::Clock::time_point(std::chrono::microseconds(count));
}

TEST(TimesheetTest, TakesEmptyTurnsOutOfAStretchOfWork) {
  Timesheet sheet(AtMicrosecond(0));
  sheet.BookAwake(AtMicrosecond(64), 64, false);
  sheet.BookAwake(AtMicrosecond(164), 30, true);
  sheet.BookAsleep(AtMicrosecond(1164));
  EXPECT_EQ(sheet.spent().spinning, std::chrono::microseconds(94));
  EXPECT_EQ(sheet.spent().working, std::chrono::microseconds(70));
  EXPECT_EQ(sheet.spent().sleeping, std::chrono::microseconds(1000));
}

TEST(TimesheetTest, LosingTheCpuWhileSpinningDoesNotHideLaterWork) {
  Timesheet sheet(AtMicrosecond(0));
  sheet.BookAwake(AtMicrosecond(64), 64, false);
  sheet.BookAwake(AtMicrosecond(4000), 64, false);
  sheet.BookAwake(AtMicrosecond(4100), 30, true);
  EXPECT_GT(sheet.spent().working, std::chrono::microseconds(65));
}

}  // namespace
}  // namespace rdmad::engine
