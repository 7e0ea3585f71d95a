#pragma once

#include <gtest/gtest.h>
#include <poll.h>

#include <map>
#include <string>
#include <vector>

#include "common/os/unix_socket.h"
#include "common/rings/endpoint_rings.h"
#include "tests/support/expectations.h"

namespace rdmad::testing {

inline bool Readable(int socket, std::chrono::milliseconds patience = {}) {
  pollfd wanted{.fd = socket, .events = POLLIN};
  return poll(&wanted, 1, static_cast<int>(patience.count())) == 1;
}

struct Done : rings::Completion {
  std::string text;  // What a receive brought.
};

inline std::vector<uint64_t> Numbers(const std::vector<Done>& completions) {
  std::vector<uint64_t> numbers;
  numbers.reserve(completions.size());
  for (const Done& done : completions) numbers.push_back(done.user_data);
  return numbers;
}

inline std::vector<std::string> Texts(const std::vector<Done>& completions) {
  std::vector<std::string> texts;
  for (const Done& done : completions) {
    if (done.opcode == rings::Opcode::kReceive && done.status == 0) texts.push_back(done.text);
  }
  return texts;
}

// An application on one queue pair. Its requests carry the numbers 1, 2, 3... as user data.
class RingClient {
 public:
  struct Parts {
    std::byte* queue_memory;
    rings::QueuePairShape queue;
    std::byte* completion_memory;
    rings::CompletionShape completions;
    int wake_socket;
    std::byte* buffers;  // One MTU for each send slot, then for each receive slot.
    uint64_t region;
    uint32_t mtu;
  };

  explicit RingClient(const Parts& parts)
      : parts_(parts),
        rings_(parts.queue_memory, parts.queue, parts.completion_memory, parts.completions,
               [socket = parts.wake_socket] { os::SendWakeup(socket); }) {
    for (size_t slot = 0; slot < parts.queue.receive_depth; ++slot) {
      free_.push_back((parts.queue.send_depth + slot) * parts.mtu);
    }
  }

  const Parts& parts() const { return parts_; }
  rings::EndpointRings& rings() { return rings_; }
  size_t free_buffers() const { return free_.size(); }

  // Returns the request's number.
  template <typename Entry>
  uint64_t Post(const Entry& request) {
    Entry entry = request;
    entry.user_data = ++requests_;
    EXPECT_TRUE(rings_.Post(entry)) << "the ring is full";
    rings_.RingDoorbells();
    return requests_;
  }

  uint64_t Send(uint64_t peer, const std::string& text = "x", uint8_t flags = rings::kSignalled,
                uint32_t immediate = 0) {
    const size_t offset = sends_++ % parts_.queue.send_depth * parts_.mtu;
    text.copy(reinterpret_cast<char*>(parts_.buffers + offset), text.size());
    return Post(rings::SendEntry{.region = parts_.region,
                                 .offset = offset,
                                 .peer = peer,
                                 .length = static_cast<uint32_t>(text.size()),
                                 .immediate = immediate,
                                 .flags = flags});
  }

  void Receive(size_t count = 1) {
    ASSERT_LE(count, free_.size());
    for (; count != 0; --count, free_.pop_back()) {
      posted_[Post(rings::ReceiveEntry{0, parts_.region, free_.back(), parts_.mtu})] = free_.back();
    }
  }

  // Reads until the ring is empty.
  std::vector<Done> Poll() {
    std::vector<Done> all;
    while (PollOne(all)) {
    }
    return all;
  }

  // Sleeps as an application does, so a lost wake-up fails the test.
  std::vector<Done> Await(size_t count) {
    std::vector<Done> all;
    while (all.size() < count) {
      if (PollOne(all)) continue;
      os::DrainWakeups(parts_.wake_socket);
      if (rings_.failure() != rings::Failure::kNone ||
          (rings_.Arm() && !Readable(parts_.wake_socket, kPatience))) {
        ADD_FAILURE() << "only " << all.size() << " of " << count << " completions came";
        all.resize(count);
      }
    }
    return all;
  }

 private:
  bool PollOne(std::vector<Done>& all) {
    rings::Completion completion;
    if (rings_.Poll({&completion, 1}) == 0) return false;
    Done& done = all.emplace_back(Done{completion});
    if (const auto buffer = posted_.extract(done.user_data)) {
      done.text.assign(reinterpret_cast<char*>(parts_.buffers + buffer.mapped()), done.length);
      free_.push_back(buffer.mapped());
    }
    return true;
  }

  Parts parts_;
  rings::EndpointRings rings_;
  uint64_t requests_ = 0;
  size_t sends_ = 0;
  std::vector<size_t> free_;           // Offsets of receive buffers.
  std::map<uint64_t, size_t> posted_;  // By request.
};

}  // namespace rdmad::testing
