// What an application posts to an AsyncEndpoint, and what it gets back.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "sdk/core/async/io_vector.h"
#include "sdk/core/error.h"

namespace rdmad::core {

// The application's own, which comes back in the completion.
struct Label {
  void* context = nullptr;
  uint64_t flags = 0;
};

struct SendOperation {
  Label label;
  IoVector memory;
  std::optional<uint64_t> tag;   // Only a receive with a tag takes a message that has one.
  std::optional<uint64_t> data;  // For the receiver's completion.
  bool inject = false;           // The memory is copied at once. Up to kMostInjectBytes.
  bool quiet = false;            // Only a failure gives a completion.
  // It completes once the receiving process has taken the message in, and not as soon as that is in
  // its shared memory.
  bool acknowledged = false;
};

struct ReceiveOperation {
  Label label;
  IoVector memory;
  std::optional<uint64_t> tag;
  uint64_t ignored_bits = 0;
  // With this, it takes messages one after another, until fewer bytes than so many are left.
  std::optional<size_t> least_room;
};

struct Completion {
  enum class Ending : uint8_t {
    kDone,
    kTruncated,
    kCancelled,
    kNoMatch,  // Of a peek.
    kFailed,
    kBufferFull,  // Of a receive with `least_room`. No message comes with it.
  };

  static Completion Failed(const Label& label, std::shared_ptr<const Error> failure) {
    return {.label = label, .ending = Ending::kFailed, .failure = std::move(failure)};
  }

  Label label;
  Ending ending = Ending::kDone;
  bool frees_buffer = false;  // The last of a receive with `least_room`.
  std::shared_ptr<const Error> failure;

  // The rest is of a message that has been received, or found by a peek.
  void* place = nullptr;
  size_t size = 0;
  size_t cut_off = 0;  // The bytes that did not fit.
  uint64_t tag = 0;
  std::optional<uint64_t> data;
  uint64_t sender = 0;  // An incarnation.
};

using Completions = std::vector<Completion>;

}  // namespace rdmad::core
