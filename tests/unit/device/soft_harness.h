#pragma once

#include "dataplane/device/soft/soft_device.h"
#include "tests/unit/device/harness.h"

namespace rdmad::testing {

inline Host::Opener Soft(const std::string& where) {
  return [where](const auto& counters) { return device::OpenSoftDevice(where, counters); };
}

class SoftTest : public ::testing::Test {
 protected:
  PrivateNetwork network_;
};

// For tests that change interfaces or need particular addresses and ports.
class SoftNetworkTest : public SoftTest {
 protected:
  void SetUp() override {
    if (!network_.entered()) GTEST_SKIP() << "this host allows no private network namespace";
  }
};

}  // namespace rdmad::testing
