// How one daemon has others do something for it. Only the directory carries this, since most
// daemons listen on no TCP port, and the fabric may be the very thing under test.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "server/directory/directory.h"

namespace rdmad::directory {

// Safe from any thread. Tasks and answers are untrusted.
class Errands {
 public:
  static constexpr size_t kMaxBytes = 64 << 10;  // Of a task, and of an answer.

  using Handler = std::function<absl::StatusOr<std::string>(const std::string& task,
                                                            const std::stop_token& stop)>;
  using Answers = std::map<std::string, absl::StatusOr<std::string>>;  // By node.

  virtual ~Errands() = default;

  // `handler` runs on a thread of its own for each task of that kind, a few at a time. Ending the
  // subscription stops them and waits.
  virtual std::unique_ptr<Subscription> Serve(const std::string& kind, Handler handler) = 0;

  // Gives each node its task, this one too if it is among them, at a cost linear in their number.
  // It returns once all have answered; one that has not within `timeout` gets DEADLINE_EXCEEDED.
  virtual absl::StatusOr<Answers> Ask(const std::string& kind,
                                      const std::map<std::string, std::string>& tasks,
                                      std::chrono::milliseconds timeout,
                                      const std::function<bool()>& cancelled) = 0;

  // A letter needs no answer, and only those who read its box hear of it. It has up to
  // kMaxBlobBytes and lasts a few seconds, in which it may be read twice. `reader` is as a Watcher.
  virtual absl::Status SendLetter(const std::string& box, const std::string& letter) = 0;
  virtual std::unique_ptr<Subscription> ReadLetters(
      const std::string& box, std::function<void(const std::string&)> reader) = 0;
};

}  // namespace rdmad::directory
