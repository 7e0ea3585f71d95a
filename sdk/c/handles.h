// An rdmad_endpoint* is a slot of a table under a generation, so that a stale or inherited one
// gives an error and not a crash. Using one takes no lock, and is safe in a signal handler.
#pragma once

#include <atomic>
#include <memory>

#include "sdk/core/endpoint.h"

namespace rdmad::c {

struct HandleSlot;

// Null if the table is full.
rdmad_endpoint* NewHandle(const std::shared_ptr<core::Endpoint>& endpoint, int64_t linger_ns);
// Frees the endpoint, and waits for the calls that use it. The caller must not be one of those.
void FreeHandle(rdmad_endpoint* handle);

// Keeps the endpoint there for one call.
class Held {
 public:
  explicit Held(rdmad_endpoint* handle) noexcept;
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held();

  explicit operator bool() const { return status_ == RDMAD_OK; }
  // Why the handle is no good.
  int Fail() const;

  core::Endpoint& endpoint() const;
  int64_t linger_ns() const;
  // Set by rdmad_close.
  std::atomic<bool>& free_when_finished() const;

 private:
  HandleSlot* slot_ = nullptr;
  rdmad_status status_ = RDMAD_OK;
};

}  // namespace rdmad::c
