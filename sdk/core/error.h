#pragma once

#include <cstdint>
#include <string>

#include "common/rings/entries.h"
#include "rdmad/rdmad.h"

namespace rdmad::core {

// A failure with its cause and remedy, or none. It is true if there is one.
struct [[nodiscard]] Error {
  explicit operator bool() const { return status != RDMAD_OK; }

  // Every failed message goes through this.
  Error OfMessage(bool may_have_arrived) const {
    Error error = *this;
    error.text += may_have_arrived ? " (unknown whether it was delivered)" : " (not delivered)";
    error.maybe_delivered = may_have_arrived;
    return error;
  }

  rdmad_status status = RDMAD_OK;
  std::string text;
  rings::Cause cause = rings::Cause::kNone;  // The engine's, until it has been looked into.
  bool maybe_delivered = false;
  uint64_t unread = 0;
};

}  // namespace rdmad::core
