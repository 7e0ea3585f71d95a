#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/transport/containers.h"
#include "dataplane/transport/types.h"

namespace rdmad::transport {

// Who sent the messages that have succeeded at one endpoint, until its application has read them.
// The application reads in the order of delivery, so one count tells which are left.
class UnreadLog {
 public:
  void Add(const Remote& sender, uint32_t count, const Client& client) {
    if (!runs_.empty() && runs_[runs_.tail() - 1].sender.incarnation == sender.incarnation) {
      runs_[runs_.tail() - 1].count += count;
    } else {
      runs_.Push({sender, count});
    }
    // Asking reads the client's memory, so it is done seldom, but long before a count could wrap.
    constexpr uint32_t kMessagesPerTrim = 256;
    if ((since_trim_ += count) >= kMessagesPerTrim) Trim(client);
  }

  // Calls `visit(sender, count)` for each run of unread messages, and empties the log.
  template <typename Visit>
  void Drain(const Client& client, Visit&& visit) {
    for (Trim(client); !runs_.empty(); runs_.Pop())
      visit(runs_.front().sender, runs_.front().count);
  }

  void Carry(const HandOver& hand_over) {
    hand_over.archive(runs_, first_, since_trim_);
    if (hand_over.archive.loading())
      runs_.ForEach([&](Run& run) { run.sender.host = hand_over.rehome(run.sender.host); });
  }

 private:
  // What a client that never reports its reading can make us remember.
  static constexpr uint32_t kMaxRuns = 1 << 15;

  struct Run {
    Remote sender;
    uint32_t count;
  };

  void Trim(const Client& client) {
    since_trim_ = 0;
    const uint32_t read = client.MessagesRead();
    while (!runs_.empty() && (Before(first_, read) || runs_.size() > kMaxRuns)) {
      Run& run = runs_.front();
      const uint32_t done = Before(first_, read) ? std::min(run.count, read - first_) : run.count;
      first_ += done;
      if ((run.count -= done) == 0) runs_.Pop();
    }
  }

  GrowableQueue<Run> runs_;
  uint32_t first_ = 0;  // The number of the oldest message in the log.
  uint32_t since_trim_ = 0;
};

}  // namespace rdmad::transport
