// A message endpoint that sends and receives at any size, from one region.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>

#include "tests/unit/resources/daemon.h"

namespace rdmad::resources {

// The first half of its region is for sending, and the second for receiving.
struct LargeClient : Client {
  static constexpr uint32_t kHalf = 6 << 20;

  LargeClient(Daemon& daemon, const std::string& name, uint32_t half = kHalf, bool managed = false)
      : Client(daemon.host.Attach(
            Must(daemon.endpoints.Open(daemon.caller, {.group = "g",
                                                       .name = name,
                                                       .memory_size = 2ULL * half,
                                                       .messages = true,
                                                       .managed = managed})))),
        out(parts().buffers, half),
        in(parts().buffers + half, half) {
    std::mt19937_64 random(std::hash<std::string>()(name));
    for (size_t at = 0; at < half; at += sizeof(uint64_t)) {
      const uint64_t word = random();
      std::memcpy(&out[at], &word, sizeof word);
    }
  }

  void SendBytes(uint64_t peer, uint32_t bytes) {
    Post(rings::SendEntry{
        .region = parts().region, .peer = peer, .length = bytes, .flags = rings::kSignalled});
  }
  void ReceiveBytes(uint32_t bytes, uint32_t offset = 0) {
    Post(rings::ReceiveEntry{0, parts().region, out.size() + offset, bytes});
  }
  bool Holds(const LargeClient& sender, uint32_t bytes, uint32_t offset = 0) const {
    return std::memcmp(&in[offset], sender.out.data(), bytes) == 0;
  }

  std::span<std::byte> out;
  std::span<std::byte> in;
};

// Use it inside EXPECT_TRUE.
inline ::testing::AssertionResult Passes(LargeClient& from, uint64_t peer, LargeClient& to,
                                         uint32_t bytes) {
  std::memset(to.in.data(), 0, bytes);
  to.ReceiveBytes(bytes);
  from.SendBytes(peer, bytes);
  const Done sent = from.Await(1)[0];
  if (sent.status != 0) return ::testing::AssertionFailure() << "cause " << int(sent.cause);
  const Done received = to.Await(1)[0];
  return ::testing::AssertionResult(received.status == 0 && received.length == bytes &&
                                    to.Holds(from, bytes))
         << received.length << " of " << bytes << " bytes came";
}

}  // namespace rdmad::resources
