#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "sdk/core/backend.h"
#include "sdk/core/token.h"

namespace rdmad::core {

// One read or write of the application's, and the batches that the engine gets it in. Memory that
// the daemon shares makes one batch. Any other is copied through batches of 1 MiB.
class Transfer {
 public:
  struct Batch {
    Transfer* transfer = nullptr;
    std::list<Batch>::iterator place;
    Buffer buffer;  // A descriptor, its ranges, and any bytes that are copied.
    uint32_t descriptor_bytes = 0;
    std::vector<rings::Range> copied;  // With the application's offsets.
  };

  // Checks the whole request, so that a bad range moves nothing.
  Error Prepare(const rdmad_transfer_request& request, uint32_t access, Backend& backend);

  const Token& token() const { return token_; }
  bool copies() const { return !shared_; }
  bool all_posted() const { return posted_ && next_ == ranges_.size(); }
  const std::list<Batch>& batches() const { return batches_; }

  // With the errors of Backend::AcquireShared.
  Error PostBatch(Backend& backend);
  // With `whole`, a read's bytes go to the application.
  void EndBatch(Batch& batch, bool whole);
  // Once no engine has any of it.
  void Release();

 private:
  std::vector<rings::Range> NextToCopy() const;

  Token token_;
  uint32_t access_ = 0;
  std::byte* memory_ = nullptr;
  Buffer shared_;                     // The same memory, if the daemon shares it.
  std::vector<rings::Range> ranges_;  // None is empty.
  uint64_t remote_end_ = 0;
  size_t next_ = 0;  // The first range that has bytes left to post. It holds only those.
  bool posted_ = false;
  std::list<Batch> batches_;  // In the engine.
};

}  // namespace rdmad::core
