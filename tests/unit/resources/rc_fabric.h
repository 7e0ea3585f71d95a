// Daemons that make RC links to each other.
#pragma once

#include <deque>

#include "tests/unit/resources/large.h"

namespace rdmad::resources {

using testing::Profile;

class RcFabric : public FabricTest {
 protected:
  Daemon& Start(Profile profile, const Limits& limits = {}, size_t ports = 1) {
    const std::string number = std::to_string(daemons_.size() + 1);
    std::vector<TestPort> all{{"192.0.2." + number, "", 1024, profile, device_}};
    if (ports == 2) all.push_back({"198.51.100." + number, "", 1024, profile});
    return daemons_.emplace_back(fabric_, store_, "n" + number, all, daemons_.size() + 1, limits);
  }

  // A first large message is copied while its link is being made.
  static void Link(Daemon& near, LargeClient& from, uint64_t peer, LargeClient& to) {
    const uint64_t before = near.host.Count("rc_bytes_sent");
    ASSERT_TRUE(Eventually([&] {
      EXPECT_TRUE(Passes(from, peer, to, 128 << 10));
      return near.host.Count("rc_bytes_sent") != before || HasFailure();
    }));
  }

  std::string device_ = "fake0";
  directory::Store store_;
  std::deque<Daemon> daemons_;
};

}  // namespace rdmad::resources
