#pragma once

#include <cstdint>
#include <set>

namespace rdmad::core {

// Which of one source's messages the application has read. The daemon takes a count, for confirms
// and for telling senders of unread messages, so one that is read out of turn counts only once all
// before it have been read.
class ReadCount {
 public:
  // Numbers the next message.
  uint64_t Add() { return added_++; }

  void Mark(uint64_t number, bool read) {
    if (read && number == end_) [[likely]] {
      ++end_;
    } else if (!read) {
      skipped_.insert(number);
    } else if (number < end_) {
      skipped_.erase(number);
    } else {
      while (end_ != number) skipped_.insert(skipped_.end(), end_++);
      ++end_;
    }
  }

  // How many have been read, up to the first that has not.
  uint64_t in_turn() const { return skipped_.empty() ? end_ : *skipped_.begin(); }
  bool all_read() const { return in_turn() == added_; }

 private:
  uint64_t added_ = 0;
  uint64_t end_ = 0;            // None from here on has been read...
  std::set<uint64_t> skipped_;  // ...nor these, before it.
};

}  // namespace rdmad::core
