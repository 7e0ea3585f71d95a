#include "sdk/core/endpoint.h"

#include <cstring>

#include "sdk/core/ring_backend.h"
#include "sdk/core/stream_backend.h"

namespace rdmad::core {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostBytesUnderLock = 16 << 10;  // A longer copy lets other threads go on.
constexpr size_t kCopyPieceBytes = 1 << 20;       // Each can leave while the next is copied.
// How long a message that lands in the application's memory may keep other senders' waiting.
constexpr Clock::duration kLongestTurnInPlace = 100ms;
constexpr Clock::duration kLongestPauseToOpen = 100ms;

Error CheckRemote(const Options& options) {
  // The stream has no way to refuse a message.
  const bool limited =
      options.max_message_size != 0 && options.max_message_size < rings::kMaxMessageBytes;
  if (!options.datagrams() && !limited) return {};
  return {
      RDMAD_FAILED_PRECONDITION,
      std::string(limited ? "a limit on the size of messages" : "a datagram endpoint") +
          " needs shared memory with the daemon, which TCP cannot give; run this on the daemon's "
          "host, without --server or RDMAD_SERVER"};
}

Options WithDepths(Options options) {
  // A ring of messages needs an entry for a claim, or for asking about room. The daemon refuses a
  // depth that is too great.
  for (uint32_t* depth : {&options.request.send_depth, &options.request.receive_depth}) {
    *depth =
        *depth == 0 ? kDefaultDepth : std::clamp(*depth, options.datagrams() ? 1U : 2U, 1U << 31);
  }
  return options;
}

// Whether the same attempt to open may succeed later.
bool IsPassing(const Error& error) {
  return error.status == RDMAD_NOT_RUNNING || error.status == RDMAD_DAEMON_GONE ||
         error.status == RDMAD_UNAVAILABLE || error.status == RDMAD_NAME_TAKEN ||
         error.status == RDMAD_TIMED_OUT;
}

bool IsNotYet(const Error& error) {
  return error.status == RDMAD_RING_FULL || error.status == RDMAD_TIMED_OUT;
}

Error NotHeldError() {
  return {RDMAD_INVALID_ARGUMENT,
          "that message has been released, or is another endpoint's; release each once"};
}

// Takes the lock again however the scope is left.
class Unlocked {
 public:
  explicit Unlocked(Monitor::Lock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Monitor::Lock& lock_;
};

}  // namespace

Endpoint::Endpoint(Options options)
    : Monitor(
          options.spin_ns < 0 ? Clock::duration::max() : std::chrono::nanoseconds(options.spin_ns),
          (options.flags & RDMAD_RETURN_FOR_SIGNALS) != 0),
      options_(WithDepths(std::move(options))),
      outbox_(options_) {}

bool Endpoint::Advance() {
  bool changed = opening_ != nullptr && (opening_->opened() || opening_->failure());
  if (changed) [[unlikely]]
    FinishOpening();
  if (backend_ == nullptr) return changed;
  changed |= backend_->Poll();
  if (!inbox_.replies().empty()) {
    calls_.TakeReplies();
    changed = true;
  }
  if (backend_->failure()) [[unlikely]] {
    Retire(Error(backend_->failure()))->Close();
    reconnecting_ = (options_.flags & RDMAD_RECONNECT) != 0 && !closing_ &&
                    (failure_.status == RDMAD_DAEMON_GONE || failure_.status == RDMAD_UNAVAILABLE);
    if (reconnecting_) ReconnectAfter(1ms);
    return true;
  }
  if (transfers_.has_work()) changed |= transfers_.Launch();
  changed |= outbox_.Launch();
  if (outbox_.copying() || transfers_.copying()) AttendSoon();
  return backend_->Flush() || changed;
}

// Opening and closing.

Error Endpoint::Open(Options options, const std::shared_ptr<Session>& session, Deadline deadline,
                     std::shared_ptr<Endpoint>& endpoint) {
  if (Error error = session == nullptr ? CheckRemote(options) : Error()) return error;
  const std::shared_ptr<Endpoint> self(new Endpoint(std::move(options)));
  if (Error error = self->Connect(session, deadline)) return error;
  endpoint = self;
  return {};
}

Error Endpoint::Connect(const std::shared_ptr<Session>& session, Deadline deadline) {
  if (Error error = Start()) return error;
  Error failure;
  {
    Call call(*this);
    if (session != nullptr) run_directory_ = session->run_directory();
    StartOpening(session);
    const auto finished = [&] { return opening_ == nullptr; };
    failure = Await(call, deadline, finished, EndedBy::kNothing) == Waited::kDone
                  ? open_failure_
                  : NoAnswerError(run_directory_);
  }
  if (failure) Free();
  return failure;
}

void Endpoint::StartOpening(std::shared_ptr<Session> session) {
  const Backend::Owner owner{*this, options_, outbox_, inbox_, grants_, transfers_};
  if (options_.start_relay) {
    const auto stream = std::make_shared<StreamBackend>(owner);
    opening_ = stream;
    return Schedule({}, [this, stream] {
      if (opening_ == stream) options_.start_relay(stream);
    });
  }
  if (session == nullptr) {
    session = session_.lock();
    open_failure_ = session != nullptr && !session->Check()
                        ? Error()
                        : Session::Shared(run_directory_, session);
    if (open_failure_) return;
  }
  session_ = session;
  opening_ = RingBackend::Open(owner, std::move(session));
}

void Endpoint::FinishOpening() {
  const std::shared_ptr<Backend> opened = std::exchange(opening_, nullptr);
  open_failure_ = opened->opened() ? SetSource(opened->wake_source()) : opened->failure();
  if (open_failure_) {
    static_cast<void>(SetSource(nullptr));
    return opened->Close();
  }
  backend_ = opened;
  info_ = opened->info();
  failure_ = {};
  closing_ = reconnecting_ = false;
  incarnations_.insert(info_.address.incarnation);
  outbox_.Attach(*backend_);
  grants_.Attach(*backend_);
  transfers_.Attach(*backend_);
}

void Endpoint::ReconnectAfter(Clock::duration pause) {
  Schedule(pause, [this, pause] {
    if (!reconnecting_) return;
    if (opening_ == nullptr && open_failure_ && !IsPassing(open_failure_)) {
      failure_ = open_failure_;
      reconnecting_ = false;
      return;
    }
    if (opening_ == nullptr) StartOpening(nullptr);
    ReconnectAfter(std::min(2 * pause, kLongestPauseToOpen));
  });
}

std::shared_ptr<Backend> Endpoint::Retire(const Error& reason) {
  calls_.TakeReplies();
  calls_.FailAll(reason);
  transfers_.Detach(reason);
  grants_.Detach(reason);
  outbox_.Detach(reason);
  failure_ = reason;
  static_cast<void>(SetSource(nullptr));
  return std::exchange(backend_, nullptr);
}

Error Endpoint::Reopen(Deadline deadline) {
  Call call(*this);
  if (closing_ && (options_.flags & RDMAD_REOPEN_AFTER_SHUTDOWN) == 0) return ClosedError();
  if (backend_ != nullptr) backend_->Probe();
  Pump();
  const auto settled = [&, shutdowns = shutdowns_] {
    return (backend_ != nullptr && !closing_) || shutdowns != shutdowns_;
  };
  for (Clock::duration pause = 1ms; !settled(); pause = std::min(2 * pause, kLongestPauseToOpen)) {
    // With a backend, another thread's shutdown has yet to finish.
    if (opening_ == nullptr && backend_ == nullptr) StartOpening(nullptr);
    Waited waited = Await(call, deadline, [&] { return opening_ == nullptr; });
    if (settled()) break;
    if (waited == Waited::kTimedOut) return NoAnswerError(run_directory_);
    if (waited == Waited::kDone) {
      if (open_failure_ && !IsPassing(open_failure_)) return open_failure_;
      const Clock::duration left = deadline.Left(Clock::now());
      Deadline next_attempt(std::min(pause, left));
      waited = Await(call, next_attempt, settled);
      if (waited == Waited::kTimedOut && left <= pause)
        return open_failure_ ? open_failure_ : ClosedError();
    }
    // Short waits hide signals from their own check.
    const bool check_signals =
        (options_.flags & RDMAD_RETURN_FOR_SIGNALS) != 0 && pause == kLongestPauseToOpen;
    if (waited == Waited::kInterrupted || (check_signals && !settled())) return InterruptedError();
  }
  return CheckWorking();
}

Error Endpoint::Shutdown(Deadline linger) {
  Call call(*this);
  ++shutdowns_;
  reconnecting_ = false;
  if (opening_ != nullptr) std::exchange(opening_, nullptr)->Close();
  Pump();
  if (!std::exchange(closing_, true) && backend_ != nullptr) {
    backend_->StopReceiving();
    grants_.RevokeAll();
  }
  Changed();
  const std::shared_ptr<Backend> backend = backend_;
  const auto is_over = [&] { return backend_ != backend || backend == nullptr; };
  if (Await(
          call, linger,
          [&] { return is_over() || (outbox_.empty() && transfers_.Finished(UINT64_MAX)); },
          EndedBy::kSignals) == Waited::kInterrupted) {
    return InterruptedError();
  }
  Deadline grace(std::clamp(linger.Left(Clock::now()), kShortestGrace, kLongestGrace));
  if (!is_over()) transfers_.CancelAll();
  const auto quiet = [&] {
    return is_over() ||
           (!backend->receiving() && grants_.empty() && transfers_.Finished(UINT64_MAX));
  };
  Await(call, grace, quiet, EndedBy::kNothing);

  // What has not been confirmed has failed at its sender, so it must not be read after all.
  if ((options_.flags & RDMAD_CONFIRM_RECEIVES) != 0) inbox_.DropWaiting();
  if (!is_over()) {
    outbox_.CancelAll();
    backend->Flush();
    ending_ = Retire(ClosedError());
    if (backend->has_unread() && !inbox_.empty()) {
      backend->Leave();
    } else {
      backend->Close();
    }
    Changed();
  }
  if (const std::shared_ptr<Backend> ending = ending_) AwaitEnd(call, grace, *ending);
  ending_ = nullptr;
  Changed();
  return outbox_.outcomes().ReportAll();
}

void Endpoint::AwaitEnd(Call& call, Deadline& deadline, const Backend& backend) {
  Await(
      call, deadline, [&] { return !backend.ending(); }, EndedBy::kNothing);
}

void Endpoint::Free() {
  Call call(*this);
  ++shutdowns_;
  reconnecting_ = false;
  closing_ = true;
  if (opening_ != nullptr) std::exchange(opening_, nullptr)->Close();
  std::set<std::shared_ptr<Backend>> backends = inbox_.Origins();
  inbox_.DropWaiting();
  if (backend_ != nullptr) {
    outbox_.CancelAll();
    backends.insert(Retire(ClosedError()));
  }
  calls_.Clear();
  for (const std::shared_ptr<Backend>& backend : backends) backend->Close();
  Changed();
  Deadline grace(kShortestGrace);
  for (const std::shared_ptr<Backend>& backend : backends) AwaitEnd(call, grace, *backend);
}

bool Endpoint::Finished() {
  const Call call(*this);
  return closing_ && backend_ == nullptr && inbox_.holds_nothing();
}

// Sending.

Error Endpoint::Send(const Outgoing& outgoing, Deadline deadline) {
  Call call(*this);
  uint64_t ticket = 0;
  if (Error error = Submit(call, outgoing, deadline, &ticket)) return error;
  Error outcome = AwaitOutcome(call, ticket, deadline);
  if (outcome) outbox_.outcomes().Unwatch(ticket);
  return outcome;
}

Error Endpoint::Submit(const Outgoing& outgoing, Deadline deadline, uint64_t* ticket) {
  Call call(*this);
  return Submit(call, outgoing, deadline, ticket);
}

Error Endpoint::Submit(Call& call, const Outgoing& outgoing, Deadline& deadline, uint64_t* ticket) {
  const Payload& payload = outgoing.payload;
  const bool copies_under_lock = payload.fill == nullptr && payload.size <= kMostBytesUnderLock;
  if (copies_under_lock && backend_ != nullptr && !closing_ &&
      outbox_.TryDeliver(outgoing.peer, payload, outgoing.envelope, ticket)) {
    ExpectAnswer();
    return {};
  }
  Draft draft{.source = payload.data, .envelope = outgoing.envelope};
  Error error;
  const auto reserve = [&](bool waits) {
    if (backend_ == nullptr || closing_) [[unlikely]] {
      error = CheckWorkingSoon();
    } else {
      error = outbox_.Reserve(outgoing.peer, payload.size, waits, /*overdraw=*/false, draft);
    }
    return !IsNotYet(error);
  };
  Pump();  // A loss that the engine has reported must stop this message.
  const Waited waited = Await(call, deadline, [&] { return reserve(/*waits=*/true); });
  if (waited == Waited::kInterrupted) return OfMessage(InterruptedError(), false);
  if (waited == Waited::kTimedOut && (outgoing.will_retry || !reserve(/*waits=*/false))) {
    const bool full = error.status == RDMAD_RING_FULL;
    error = full ? outbox_.ExplainWait(outgoing.peer) : NoAnswerError(run_directory_);
    if (full && deadline.immediate()) error.status = RDMAD_RING_FULL;
  }
  if (error) return OfMessage(error, false);

  if (draft.written) return Commit(outgoing.peer, draft, ticket);
  if (copies_under_lock) {
    payload.WriteTo(draft.buffer.data());
  } else {
    if (ticket != nullptr) deadline.Left(Clock::now());  // The copy counts against it.
    if (payload.fill == nullptr && payload.size > kCopyPieceBytes && outbox_.StartWriting(draft))
      return CommitAndCopy(call, outgoing, draft, ticket);
    draft.route = nullptr;
    const Unlocked unlocked(call.lock);
    payload.WriteTo(draft.buffer.data());
  }
  return Commit(outgoing.peer, draft, ticket);
}

Error Endpoint::Commit(const rdmad_peer& peer, Draft& draft, uint64_t* ticket) {
  if (closing_ || !outbox_.IsCurrent(draft)) [[unlikely]] {
    draft = {};
    return OfMessage(CheckWorking() ? CheckWorking() : DaemonGoneError(run_directory_), false);
  }
  const uint64_t number = outbox_.Commit(peer, draft, ticket != nullptr);
  if (ticket != nullptr) *ticket = number;
  if (outbox_.copying()) AttendSoon();
  if (backend_->Flush()) Changed();
  ExpectAnswer();
  return {};
}

Error Endpoint::CommitAndCopy(Call& call, const Outgoing& outgoing, Draft& draft,
                              uint64_t* ticket) {
  // If the message fails meanwhile, no other may be given its memory.
  const Buffer buffer = draft.buffer.Duplicate();
  std::byte* const target = buffer.data();
  const Payload& payload = outgoing.payload;
  if (Error error = Commit(outgoing.peer, draft, ticket)) return error;
  for (size_t copied = 0; copied != payload.size;) {
    const size_t bytes = std::min(kCopyPieceBytes, payload.size - copied);
    {
      const Unlocked unlocked(call.lock);
      std::memcpy(target + copied, static_cast<const std::byte*>(payload.data) + copied, bytes);
    }
    if (!outbox_.IsCurrent(draft)) break;  // It has its outcome.
    copied += bytes;
    backend_->ReportWritten(copied, copied == payload.size);
    Pump();
  }
  return {};
}

Error Endpoint::AwaitOutcome(uint64_t ticket, Deadline deadline) {
  Call call(*this);
  return AwaitOutcome(call, ticket, deadline);
}

Error Endpoint::AwaitOutcome(Call& call, uint64_t ticket, Deadline& deadline) {
  std::optional<Error> outcome;
  const Waited waited = Await(
      call, deadline, [&] { return (outcome = outbox_.outcomes().Claim(ticket)).has_value(); });
  if (waited != Waited::kDone) {
    return OfMessage(waited == Waited::kTimedOut ? outbox_.ExplainWait(ticket) : InterruptedError(),
                     true);
  }
  if (*outcome) Changed();  // Its peer may be sent to again.
  return *std::move(outcome);
}

void Endpoint::Forget(uint64_t ticket) {
  const Call call(*this);
  outbox_.outcomes().Unwatch(ticket);
}

Error Endpoint::Flush(uint64_t posted, Deadline deadline) {
  Call call(*this);
  posted = std::min(posted, outbox_.outcomes().totals().posted);
  Pump();
  const Waited waited = Await(call, deadline, [&, transfers = transfers_.started()] {
    return outbox_.Finished(posted) && transfers_.Finished(transfers);
  });
  if (waited != Waited::kDone) {
    Error error = waited == Waited::kInterrupted ? InterruptedError()
                  : outbox_.Finished(posted)     ? transfers_.ExplainWait()
                                                 : outbox_.ExplainWait();
    error.maybe_delivered = true;
    return error;
  }
  Error failure = outbox_.outcomes().ReportAll();
  return failure || !closing_ ? failure : ClosedError();
}

Error Endpoint::Abandon(const rdmad_peer& peer, uint64_t& count) {
  const Call call(*this);
  Pump();
  count = 0;
  if (backend_ == nullptr) return closing_ ? ClosedError() : Error();  // Nothing is unfinished.
  if (Error error = outbox_.CheckPeer(peer)) return error;
  count = outbox_.Abandon(peer);
  Resume();
  return {};
}

Error Endpoint::Resolve(const char* name, rdmad_address& address, Deadline deadline) {
  Call call(*this);
  Error error;
  const Waited waited = Await(call, deadline, [&] {
    error = CheckWorking() ? CheckWorkingSoon() : outbox_.Resolve({name}, address);
    return !IsNotYet(error);
  });
  if (waited == Waited::kDone) return error;
  return waited == Waited::kTimedOut ? NoAnswerError(run_directory_) : InterruptedError();
}

Error Endpoint::Allocate(size_t size, os::Descriptor file, Allocation& memory, Deadline deadline) {
  Call call(*this);
  if (Error error = CheckWorking()) return error;
  if (size == 0 && !file.valid())
    return {RDMAD_INVALID_ARGUMENT, "the size is not positive; allocate one byte or more"};
  // The answer may come after the deadline.
  const auto answer = std::make_shared<std::optional<std::pair<Error, Allocation>>>();
  backend_->Allocate(size, std::move(file), [answer](const Error& error, Allocation allocated) {
    answer->emplace(error, std::move(allocated));
  });
  // A caller that came back after a signal would start again, and a large buffer takes long.
  if (Await(
          call, deadline, [&] { return answer->has_value(); }, EndedBy::kNothing) != Waited::kDone)
    return NoAnswerError(run_directory_);
  memory = std::move((*answer)->second);
  return (*answer)->first;
}

// Calls.

Error Endpoint::MakeCall(const Outgoing& request, rdmad_message& answer, Deadline deadline) {
  Call call(*this);
  uint64_t number = 0;
  if (Error error = StartCall(call, request, number, deadline)) return error;
  Error outcome = AwaitAnswer(call, number, answer, deadline);
  if (outcome) calls_.Forget(number);
  return outcome;
}

Error Endpoint::StartCall(const Outgoing& request, uint64_t& number, Deadline deadline) {
  Call call(*this);
  return StartCall(call, request, number, deadline);
}

Error Endpoint::StartCall(Call& call, Outgoing request, uint64_t& number, Deadline& deadline) {
  request.will_retry = true;  // So that the callee is known once it has been posted.
  request.envelope = {calls_.NextNumber(), rings::TagKind::kCall};
  uint64_t ticket = 0;
  // First, since the answer to a long request can come before Submit has the lock again.
  calls_.Add(request.envelope.tag);
  if (Error error = Submit(call, request, deadline, &ticket)) {
    calls_.Forget(request.envelope.tag);
    return error;
  }
  number = request.envelope.tag;
  calls_.OnPosted(number, ticket, outbox_.IncarnationOf(request.peer));
  return {};
}

Error Endpoint::AwaitAnswer(uint64_t number, rdmad_message& answer, Deadline deadline) {
  Call call(*this);
  return AwaitAnswer(call, number, answer, deadline);
}

Error Endpoint::AwaitAnswer(Call& call, uint64_t number, rdmad_message& answer,
                            Deadline& deadline) {
  std::optional<Error> outcome;
  const Waited waited = Await(call, deadline, [&] {
    outcome = calls_.Claim(number, answer);
    if (!outcome && !placing_) inbox_.PassOverAll();
    return outcome.has_value();
  });
  if (waited == Waited::kDone) return *std::move(outcome);
  return OfMessage(waited == Waited::kTimedOut ? ExplainSilence("no answer") : InterruptedError(),
                   true);
}

size_t Endpoint::ListReadyCalls(std::span<uint64_t> numbers) {
  const Call call(*this);
  if (!placing_) inbox_.PassOverAll();  // Answers may be behind messages that nobody receives.
  Pump();
  return calls_.ListReady(numbers);
}

void Endpoint::ForgetCall(uint64_t number) {
  const Call call(*this);
  calls_.Forget(number);
}

// Receiving.

Error Endpoint::ExplainSilence(const std::string& what) const {
  return {RDMAD_TIMED_OUT,
          what + " arrived before the deadline" +
              (inbox_.clogged() ? ", and 64 MiB of other messages have been passed over, which "
                                  "holds back all behind them; receive those"
                                : "")};
}

Error Endpoint::Receive(rdmad_message& message, size_t capacity, Deadline deadline,
                        const Match& match) {
  Call call(*this);
  return Receive(call, message, capacity, deadline, match);
}

Error Endpoint::ReceiveInto(std::span<std::byte> place, rdmad_message& message, Deadline deadline,
                            const Match& match) {
  Call call(*this);
  const bool may_land = match.any() && place.size() >= ReceiveRing::kLeastInPlaceBytes &&
                        !deadline.immediate() && backend_ != nullptr;
  InPlaceReceive* const receive = may_land ? backend_->InPlaceReceiveFor(place) : nullptr;
  if (receive != nullptr && AwaitInPlace(call, *receive, place, deadline) == Waited::kInterrupted)
    return InterruptedError();
  if (Error error = Receive(call, message, place.size(), deadline, match)) return error;
  if (message.size == 0 || message.data == place.data()) return {};
  std::optional<Unlocked> unlocked;
  if (message.size > kMostBytesUnderLock) unlocked.emplace(call.lock);
  std::memcpy(place.data(), message.data, message.size);
  return {};
}

Monitor::Waited Endpoint::AwaitInPlace(Call& call, InPlaceReceive& receive,
                                       std::span<std::byte> place, Deadline& deadline) {
  const std::shared_ptr<Backend> backend = backend_;
  bool claimed = false;
  Waited waited = Await(call, deadline, [&] {
    if (backend_ != backend || closing_) return true;
    const size_t most =
        std::min(place.size(), InPlaceReceive::LargestWithin(deadline.Left(Clock::now())));
    // An application whose messages always come before its calls would gain nothing.
    if (inbox_.empty() || backend->expects_large_messages()) receive.Expect(most);
    return Readable() || (claimed = !placing_ && receive.Claim(place.first(most)));
  });
  if (!claimed) return waited;

  placing_ = true;
  if (backend->Flush()) Changed();
  ExpectAnswer();
  const auto ended = [&] {
    return !receive.active() || (backend_ != backend && !backend->ending());
  };
  const auto others_wait = [&] { return !inbox_.empty() || receive.holds_another_sender_back(); };
  waited = Await(
      call, deadline, [&] { return ended() || closing_ || others_wait(); },
      EndedBy::kOwnSignalsAndInterrupt);
  if (waited == Waited::kDone && !ended()) {
    Deadline turn(std::min(deadline.Left(Clock::now()), kLongestTurnInPlace));
    waited = Await(
        call, turn, [&] { return ended() || closing_; }, EndedBy::kOwnSignalsAndInterrupt);
  }
  receive.Unclaim();
  Deadline forever(RDMAD_FOREVER);
  Await(call, forever, ended, EndedBy::kNothing);
  if (waited == Waited::kInterrupted || !inbox_.next_is_in_place()) inbox_.MoveOutOfPlace();
  placing_ = false;
  if (inbox_.next_is_in_place()) receive.Expect(place.size());
  Changed();
  return waited;
}

Error Endpoint::Consume(void (*copy)(void*, const rdmad_message*), void* context,
                        Deadline deadline) {
  Call call(*this);
  rdmad_message message;
  if (Error error = Receive(call, message, SIZE_MAX, deadline, {})) return error;
  {
    std::optional<Unlocked> unlocked;
    if (message.size > kMostBytesUnderLock) unlocked.emplace(call.lock);
    copy(context, &message);
  }
  inbox_.Release(message.token);
  return {};
}

Error Endpoint::Receive(Call& call, rdmad_message& message, size_t capacity, Deadline& deadline,
                        const Match& match) {
  if (Error error = match.peer != nullptr ? outbox_.CheckPeer(*match.peer) : Error()) return error;
  Arrival* next = nullptr;
  const auto found = [&] {
    if (placing_) return false;
    next = inbox_.Find(match);
    return next != nullptr || ReceivesNoMore();
  };
  // So that the next large message moves while the application works on this one.
  if (!found() || next == nullptr || next->size > options_.slot_bytes) {
    if (next != nullptr) Pump();
    const Waited waited = Await(call, deadline, found);
    if (waited == Waited::kTimedOut)
      return ExplainSilence(match.any() ? "nothing" : "no such message");
    if (waited == Waited::kInterrupted) return InterruptedError();
    if (next == nullptr) return CheckWorking() ? CheckWorking() : ClosedError();
  }
  if (next->size > capacity) {
    message.size = next->size;
    return {RDMAD_TOO_LONG, "the next message has " + std::to_string(message.size) +
                                " bytes, and the buffer " + std::to_string(capacity) +
                                "; it is still there, so give a larger buffer"};
  }
  if (inbox_.clogged()) Changed();  // Another thread may then pass over more.
  message = inbox_.Take(*next);
  return {};
}

Error Endpoint::Release(uint64_t token) {
  const Call call(*this);
  return inbox_.Release(token) ? Error() : NotHeldError();
}

Error Endpoint::Keep(uint64_t token) {
  const Call call(*this);
  return inbox_.Keep(token) ? Error() : NotHeldError();
}

Error Endpoint::PutBack(uint64_t token) {
  const Call call(*this);
  if (!inbox_.PutBack(token)) return NotHeldError();
  Changed();
  return {};
}

Error Endpoint::Confirm(uint32_t count, Deadline deadline) {
  Call call(*this);
  if (closing_) return ClosedError();
  if ((options_.flags & RDMAD_CONFIRM_RECEIVES) == 0) {
    return {RDMAD_FAILED_PRECONDITION,
            "this endpoint's senders do not wait for a confirm; open a message endpoint with "
            "confirm_receives"};
  }
  const std::shared_ptr<Backend> backend = backend_;
  if (backend == nullptr) return failure_;
  count = std::min(count, backend->confirmable());
  if (count != 0) backend->Confirm(count);
  if (backend->Flush()) Changed();
  ExpectAnswer();
  const auto confirmed = [&] { return !backend->confirming() || backend_ != backend; };
  const Waited waited = Await(call, deadline, confirmed, EndedBy::kSignals);
  if (waited != Waited::kDone)
    return waited == Waited::kTimedOut ? NoAnswerError(run_directory_) : InterruptedError();
  return !backend->confirming() ? Error() : backend->failure() ? backend->failure() : ClosedError();
}

rdmad_info Endpoint::Info() {
  const Call call(*this);
  Pump();
  rdmad_info info = outbox_.outcomes().totals();
  info.address = info_.address;
  info.arriving_bytes = backend_ != nullptr ? backend_->arriving_bytes() : 0;
  return info;
}

std::string Endpoint::Description() {
  const Call call(*this);
  return info_.description;
}

std::shared_ptr<Session> Endpoint::session() {
  const Call call(*this);
  return session_.lock();
}

}  // namespace rdmad::core
