#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

#include "server/access/quotas.h"
#include "server/runtime/event_loop.h"
#include "server/runtime/fair_executor.h"

namespace rdmad::rpc {

class LongCall;

// The open calls of one kind, and where they run. Safe from any thread.
class LongCalls {
 public:
  struct Options {
    size_t limit = SIZE_MAX;
    std::string refusal;  // Follows the limit, as in "watches, its limit; close some".
    access::Accounts* accounts =
        nullptr;  // If set, each call counts as one of its caller's watches.
  };

  explicit LongCalls(Options options, runtime::EventLoop& loop = runtime::SharedLoop())
      : options_(std::move(options)), loop_(loop) {}
  // Waits for the last calls, whose servers must have shut down.
  ~LongCalls();

  // Has every call look at the world again, as after a change of the rules.
  void WakeAll();
  size_t size();

 private:
  friend class LongCall;

  // Even a call that is refused stays until it is deleted.
  absl::Status Add(LongCall& call);
  void Delete(LongCall& call);

  const Options options_;
  runtime::EventLoop& loop_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  std::set<LongCall*> calls_;
  size_t deleting_ = 0;
  runtime::FairExecutor workers_{"rdmad-call", 64};
};

}  // namespace rdmad::rpc
