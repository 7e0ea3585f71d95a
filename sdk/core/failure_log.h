#pragma once

#include <string>
#include <utility>

#include "sdk/core/error.h"

namespace rdmad::core {

// Failures that no call has reported yet. It keeps the first, and counts the rest.
class FailureLog {
 public:
  bool empty() const { return failed_ == 0 && unread_ == 0; }
  uint64_t unread() const { return unread_; }

  // `number` is the message's, and `error` says whether it may have arrived.
  void AddFailure(uint64_t number, const Error& error) {
    if (failed_++ == 0 || number < first_number_) {
      first_ = error;
      first_number_ = number;
    }
    if (error.maybe_delivered) ++maybe_delivered_;
  }

  void AddUnread(const std::string& who, uint64_t count) {
    several_readers_ |= unread_ != 0 && who != reader_;
    if (unread_ == 0) reader_ = who;
    unread_ += count;
  }

  void KeepOnlyUnread() {
    first_ = {};
    failed_ = maybe_delivered_ = 0;
  }

  void Absorb(FailureLog& other) {
    const FailureLog taken = std::exchange(other, {});
    if (taken.failed_ != 0 && (failed_ == 0 || taken.first_number_ < first_number_)) {
      first_ = taken.first_;
      first_number_ = taken.first_number_;
    }
    failed_ += taken.failed_;
    maybe_delivered_ += taken.maybe_delivered_;
    if (taken.unread_ != 0) AddUnread(taken.reader_, taken.unread_);
    several_readers_ |= taken.several_readers_;
  }

  // Both of these empty it. For a flush: the first failure, with the number of them all.
  Error Report() {
    Error error = failed_ != 0 || unread_ == 0 ? first_ : Error{RDMAD_PEER_CLOSED};
    if (failed_ > 1) error.text += Counts(" sends failed");
    error.maybe_delivered = maybe_delivered_ != 0 || unread_ != 0;
    return WithUnread(std::move(error));
  }
  // For a send that fails for the same reason as they did.
  Error ReportWith(Error error) {
    if (failed_ != 0) error.text += Counts(" earlier sends to it failed");
    return WithUnread(std::move(error));
  }

 private:
  std::string Counts(const char* what) const {
    return " (" + std::to_string(failed_) + what + ", of which " +
           std::to_string(maybe_delivered_) + " may have arrived)";
  }

  Error WithUnread(Error error) {
    if (unread_ != 0) {
      error.text += (error.text.empty() ? "" : "; ") + reader_ +
                    (several_readers_ ? " and others" : "") + " closed with " +
                    std::to_string(unread_) +
                    " of the delivered messages unread; send the last ones again if they matter";
    }
    error.unread = unread_;
    *this = {};
    return error;
  }

  Error first_;
  uint64_t first_number_ = 0;
  uint64_t failed_ = 0;
  uint64_t maybe_delivered_ = 0;
  uint64_t unread_ = 0;
  std::string reader_;
  bool several_readers_ = false;
};

}  // namespace rdmad::core
