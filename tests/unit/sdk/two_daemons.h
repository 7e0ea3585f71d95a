#pragma once

#include <gmock/gmock.h>

#include "rdmad/endpoint.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {

using ::testing::AllOf;
using ::testing::HasSubstr;

inline constexpr size_t kMebibyte = 1 << 20;

inline std::string Pattern(size_t size) {
  std::string data(size, '\0');
  std::minstd_rand random(size + 1);
  for (size_t i = 0; i < size; i += 61) data[i] = static_cast<char>(random());
  return data;
}

// For what must not happen: a slow machine makes the test weaker, and never makes it fail.
inline Deadline Briefly() { return After(std::chrono::milliseconds(100)); }

// Beta uses the directory of alpha.
class TwoDaemons : public testing::Test {
 protected:
  static std::unique_ptr<Endpoint> On(const TestDaemon& daemon, const std::string& path,
                                      const EndpointOptions& options = {}) {
    return Endpoint::Open(daemon.Connect(), path, options).value();
  }
  static Message Take(Endpoint& endpoint) { return endpoint.Receive(Patiently()).value(); }

  static uint64_t RegionBytes(const TestDaemon& daemon) {
    uint64_t bytes = 0;
    const auto page = Client::Connect({.run_directory = daemon.run_directory(), .session = false})
                          ->Call(&v1::Resources::Stub::ListMemoryRegions, v1::ListRequest());
    for (const v1::MemoryRegion& region : page.value().memory_regions()) bytes += region.size();
    return bytes;
  }

  const absl::Status ok;
  TestDaemon alpha{"alpha"};
  TestDaemon beta{"beta", &alpha};
};

}  // namespace rdmad
