#pragma once

#include "sdk/core/async/matcher.h"
#include "sdk/core/endpoint.h"

namespace rdmad::core {

// An endpoint as MPI and libfabric want it: sends and receives are posted on the application's own
// memory, have any size, and give completions. It talks only to its own kind. Safe from any thread.
//
// No call waits but Open and Close. The progress thread moves messages while nobody polls. Do not
// send or receive with the calls of Endpoint.
class AsyncEndpoint final : public Endpoint {
 public:
  // Call Close before dropping the endpoint.
  static Error Open(Options options, const std::shared_ptr<Session>& session, Deadline deadline,
                    std::shared_ptr<AsyncEndpoint>& endpoint);
  // What has not completed is dropped. It waits up to `linger` for the bytes that have been copied.
  void Close(Deadline linger);

  // RDMAD_RING_FULL, with no text, means to try again later. Any other error is given only for an
  // inject, which has no completion to carry it.
  Error PostSend(const rdmad_address& to, const SendOperation& send);
  // These are as in Matcher.
  void PostReceive(const rdmad_address* from, const ReceiveOperation& receive);
  void Peek(const rdmad_address* from, const ReceiveOperation& receive, Matcher::AfterPeek after);
  bool ReceiveClaimed(const ReceiveOperation& receive, bool discard);
  void Cancel(void* context);

  // `completions` must be empty, and gets all that there are. False if nothing has happened.
  bool Poll(Completions& completions);

 private:
  explicit AsyncEndpoint(Options options) : Endpoint(std::move(options)) {}

  bool Advance() override;
  bool TakeFrames();
  // False if the frame breaks the rules.
  bool OnFrame(Channel& channel, const Frame& frame, Arrival& arrival);
  void Sweep();
  void FailAll();
  // For the end of each call that may have written a frame or made a completion.
  void Publish();

  Matcher& MatcherFor(bool tagged) { return tagged ? tagged_ : untagged_; }
  Channel* ChannelOrAny(const rdmad_address* from) {
    return from != nullptr ? &channels_.To(*from) : nullptr;
  }

  Completions completions_;
  Channels channels_{outbox(), completions_};
  Matcher untagged_{channels_, completions_};
  Matcher tagged_{channels_, completions_};
  SweepTimer sweep_{*this, [this] { Sweep(); }};
  uint8_t patience_ = 0;  // For so many more polls, an unexpected message may stay in the inbox.
  bool polling_ = false;  // Advance runs within Poll.
  bool polled_ = false;   // Since the progress thread last had pieces to write.
};

}  // namespace rdmad::core
