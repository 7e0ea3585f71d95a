#pragma once

#include <memory>
#include <set>
#include <string>

#include "sdk/core/calls.h"
#include "sdk/core/explain.h"
#include "sdk/core/grants.h"
#include "sdk/core/inbox.h"
#include "sdk/core/monitor.h"
#include "sdk/core/outbox.h"
#include "sdk/core/session.h"
#include "sdk/core/transfers.h"

namespace rdmad::core {

// All that a client does with an endpoint, for every language. Safe from any thread. A call that
// rdmad/rdmad.h has too is described there.
class Endpoint : public Monitor {
 public:
  struct Outgoing {
    const rdmad_peer& peer;
    Payload payload;
    bool will_retry = false;
    rings::Envelope envelope;
  };

  // `session` is null for a remote endpoint. Call Free before dropping the endpoint.
  static Error Open(Options options, const std::shared_ptr<Session>& session, Deadline deadline,
                    std::shared_ptr<Endpoint>& endpoint);
  Error Reopen(Deadline deadline);
  Error Shutdown(Deadline linger);
  void Free();
  // Whether it has shut down, and holds no message.
  bool Finished();

  Error Send(const Outgoing& outgoing, Deadline deadline);
  // `ticket` may be null.
  Error Submit(const Outgoing& outgoing, Deadline deadline, uint64_t* ticket);
  Error AwaitOutcome(uint64_t ticket, Deadline deadline);
  void Forget(uint64_t ticket);
  Error Flush(uint64_t posted, Deadline deadline);
  Error Abandon(const rdmad_peer& peer, uint64_t& count);
  Error Resolve(const char* name, rdmad_address& address, Deadline deadline);
  // With a `file`, it adopts that instead.
  Error Allocate(size_t size, os::Descriptor file, Allocation& memory, Deadline deadline);

  Error MakeCall(const Outgoing& request, rdmad_message& answer, Deadline deadline);
  Error StartCall(const Outgoing& request, uint64_t& number, Deadline deadline);
  Error AwaitAnswer(uint64_t number, rdmad_message& answer, Deadline deadline);
  size_t ListReadyCalls(std::span<uint64_t> numbers);
  void ForgetCall(uint64_t number);

  // A message above `capacity` stays.
  Error Receive(rdmad_message& message, size_t capacity, Deadline deadline,
                const Match& match = {});
  Error ReceiveInto(std::span<std::byte> place, rdmad_message& message, Deadline deadline,
                    const Match& match = {});
  Error Consume(void (*copy)(void*, const rdmad_message*), void* context, Deadline deadline);
  Error Release(uint64_t token);
  Error Keep(uint64_t token);
  Error PutBack(uint64_t token);
  // The oldest `count` of those that have been received, or all if there are fewer.
  Error Confirm(uint32_t count, Deadline deadline);

  rdmad_info Info();
  std::string Description();
  std::shared_ptr<Session> session();

 protected:
  // How long a close waits for the daemon. It cleans up after the session in any case.
  static constexpr Clock::duration kShortestGrace = std::chrono::seconds(1);
  static constexpr Clock::duration kLongestGrace = std::chrono::seconds(5);

  explicit Endpoint(Options options);
  // The rest of Open, once a shared_ptr owns the endpoint.
  Error Connect(const std::shared_ptr<Session>& session, Deadline deadline);

  // These need the lock.
  bool Advance() override;
  Error CheckWorking() const { return closing_ ? ClosedError() : failure_; }
  Outbox& outbox() { return outbox_; }
  Inbox& inbox() { return inbox_; }
  // Null unless it works.
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  // Sends a draft that Outbox::Reserve gave. `ticket` may be null.
  Error Commit(const rdmad_peer& peer, Draft& draft, uint64_t* ticket);
  void AwaitEnd(Call& call, Deadline& deadline, const Backend& backend);
  // As Backend::Flush.
  bool FlushBackend() { return backend_ != nullptr && backend_->Flush(); }

 private:
  friend class OneSided;

  bool Readable() const override { return !placing_ && (!inbox_.empty() || ReceivesNoMore()); }
  bool ReceivesNoMore() const {
    return backend_ != nullptr ? !backend_->receiving() : !reconnecting_;
  }
  bool NeedsAttention() const override {
    return outbox_.expects_large_messages() || !transfers_.Finished(UINT64_MAX);
  }

  void StartOpening(std::shared_ptr<Session> session);
  void FinishOpening();
  void ReconnectAfter(Clock::duration pause);
  // Gives the backend, which is no longer polled.
  std::shared_ptr<Backend> Retire(const Error& reason);

  // As CheckWorking, for a call that can wait: RDMAD_TIMED_OUT means "not yet".
  Error CheckWorkingSoon() const {
    return reconnecting_ ? NoAnswerError(run_directory_) : CheckWorking();
  }
  Error Submit(Call& call, const Outgoing& outgoing, Deadline& deadline, uint64_t* ticket);
  Error CommitAndCopy(Call& call, const Outgoing& outgoing, Draft& draft, uint64_t* ticket);
  Error AwaitOutcome(Call& call, uint64_t ticket, Deadline& deadline);
  Error Receive(Call& call, rdmad_message& message, size_t capacity, Deadline& deadline,
                const Match& match);
  Error ExplainSilence(const std::string& what) const;
  Error StartCall(Call& call, Outgoing request, uint64_t& number, Deadline& deadline);
  Error AwaitAnswer(Call& call, uint64_t number, rdmad_message& answer, Deadline& deadline);
  // Waits for a message that can land in `place`. Afterwards none lies there but the inbox's next.
  Waited AwaitInPlace(Call& call, InPlaceReceive& receive, std::span<std::byte> place,
                      Deadline& deadline);
  Error OfMessage(const Error& error, bool maybe_delivered) const {
    return options_.datagrams() || options_.gateway() ? error : error.OfMessage(maybe_delivered);
  }

  const Options options_;
  std::string run_directory_;
  std::weak_ptr<Session> session_;
  Outbox outbox_;
  Inbox inbox_{/*takes_replies=*/!options_.gateway()};
  Calls calls_{*this, outbox_, inbox_};
  Grants grants_{*this};
  Transfers transfers_{outbox_};
  std::set<uint64_t> incarnations_;  // Of all its openings.

  std::shared_ptr<Backend> backend_;  // Null unless it works.
  Error failure_;                     // Why it is null.
  Backend::Info info_;                // Of the last one.
  std::shared_ptr<Backend> opening_;
  Error open_failure_;               // Of the last attempt.
  std::shared_ptr<Backend> ending_;  // While a shutdown waits for the daemon.
  bool closing_ = false;             // From the start of a shutdown until a reopen.
  bool reconnecting_ = false;        // It has no backend, and calls wait for the next.
  bool placing_ = false;             // A message lands in one caller's memory, so others wait.
  uint64_t shutdowns_ = 0;
};

}  // namespace rdmad::core
