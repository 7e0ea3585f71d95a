#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"

namespace rdmad::testing {

// Only a failing test waits this long.
inline constexpr std::chrono::seconds kPatience{30};

// For conditions that nothing announces.
template <typename Condition>
[[nodiscard]] bool Eventually(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

// For set-up that no test could go on without.
inline void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << "set-up failed: " << status << '\n';
  std::abort();
}

template <typename Value>
Value Must(absl::StatusOr<Value> result) {
  Must(result.status());
  return *std::move(result);
}

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename Value>
const absl::Status& StatusOf(const absl::StatusOr<Value>& result) {
  return result.status();
}

// Use it inside EXPECT_TRUE.
template <typename Result>
::testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                                 const std::string& words) {
  const absl::Status& status = StatusOf(result);
  return ::testing::AssertionResult(status.code() == code &&
                                    status.message().find(words) != absl::string_view::npos)
         << status;
}

}  // namespace rdmad::testing
