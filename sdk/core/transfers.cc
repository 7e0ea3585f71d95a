#include "sdk/core/transfers.h"

namespace rdmad::core {
namespace {

constexpr size_t kMostTransfers = 65'536;
constexpr size_t kMostIdleLines = 4096;
constexpr size_t kMostNoticeBytes = 64 << 10;
// What one line may have in the engine. A batch that is copied holds 1 MiB, so it counts for more.
constexpr size_t kLineLoad = 64;
size_t LoadOfBatch(const Transfer& transfer) { return transfer.copies() ? 4 : 1; }

Error StaleTokenError(const Peer& peer) {
  return {RDMAD_STALE_TOKEN, "the token is not from " + Describe(peer) +
                                 " as it runs now, but from an earlier start or another endpoint; "
                                 "ask it for a new one"};
}

Error UnknownTransferError() {
  return {RDMAD_INVALID_ARGUMENT,
          "that transfer has ended, or never was one; take each outcome once"};
}

}  // namespace

void Transfers::Detach(const Error& cause) {
  backend_ = nullptr;
  ++opening_;
  noticing_.clear();
  while (!unfinished_.empty()) {
    Job& job = jobs_.at(*unfinished_.begin());
    outbox_.outcomes().Unwatch(job.ticket);
    Stop(job, cause);
    Finish(job);
  }
  waiting_lines_.clear();
  lines_.clear();
  copying_ = false;
}

Error Transfers::Start(const rdmad_transfer_request& request, uint32_t access, uint64_t& number) {
  if (Error error = outbox_.CheckPeer(*request.peer)) return error;
  if (request.notice_size > kMostNoticeBytes) {
    return {RDMAD_TOO_LONG,
            "a notice of " + std::to_string(request.notice_size) +
                " bytes is above the limit of 65536; send a message after the wait"};
  }
  if (unfinished_.size() == kMostTransfers) {
    return {RDMAD_RING_FULL,
            "the endpoint has 65536 unfinished transfers, its limit; wait for some"};
  }
  Job& job = jobs_[last_number_ + 1];
  Error error = job.Prepare(request, access, *backend_);
  const uint64_t wanted = request.peer->address.incarnation;
  if (!error && wanted != 0 && wanted != job.token().incarnation)
    error = StaleTokenError(Peer::Of(*request.peer));
  if (error) {
    jobs_.erase(last_number_ + 1);
    return error;
  }
  number = job.number = ++last_number_;
  if (request.notice != nullptr)
    job.notice.emplace(static_cast<const char*>(request.notice), request.notice_size);
  job.notice_tag = request.notice_tag;
  Line& line = LineFor(*request.peer, job.token().incarnation);
  job.line = &line;
  ++line.jobs;
  job.waiting = line.waiting.insert(line.waiting.end(), &job);
  unfinished_.insert(unfinished_.end(), number);
  waiting_lines_.insert(&line);
  return {};
}

Transfers::Line& Transfers::LineFor(const rdmad_peer& peer, uint64_t incarnation) {
  if (lines_.size() > kMostIdleLines + unfinished_.size()) {
    std::erase_if(lines_, [&](auto& each) {
      const Line* line = &each.second;
      return line->jobs == 0 && line->state != Line::State::kChecking &&
             !waiting_lines_.contains(line);
    });
  }
  const std::string_view name = NameToFind(peer);
  const auto [place, added] = lines_.try_emplace({incarnation, std::string(name)});
  Line& line = place->second;
  if (added || name.empty()) line.peer = Peer::Of(peer);
  line.peer.address.incarnation = incarnation;
  line.by_name = !name.empty();
  return line;
}

bool Transfers::Launch() {
  copying_ = false;
  bool changed = !noticing_.empty() && TakeNotices();
  for (auto next = waiting_lines_.begin(); next != waiting_lines_.end();) {
    Line& line = **next;
    changed |= Launch(line);
    const bool sleeps = line.waiting.empty() || line.load >= kLineLoad;
    next = sleeps ? waiting_lines_.erase(next) : std::next(next);
  }
  return changed;
}

bool Transfers::Launch(Line& line) {
  if (line.waiting.empty()) return false;
  if (line.by_name) {
    if (line.state == Line::State::kUnchecked) CheckName(line, {});
    if (line.state != Line::State::kReady) return false;
  } else {
    // The engine finds the target in the vector, and the outbox looks after that entry.
    rdmad_address unused;
    const Error error = outbox_.Resolve(line.peer.view(), unused);
    if (error.status == RDMAD_TIMED_OUT) return false;
    if (error) FailWaiting(line, error);
  }
  bool changed = line.waiting.empty();
  while (!line.waiting.empty() && line.load < kLineLoad) {
    Job& job = *line.waiting.front();
    const Error error = job.PostBatch(*backend_);
    // After a refusal, its earlier batches may yet give back the memory that is missing.
    if (error.status == RDMAD_TIMED_OUT || (error && line.load != 0)) break;
    changed = true;
    if (error) {
      Stop(job, error);
      FinishIfIdle(job);
      continue;
    }
    line.load += LoadOfBatch(job);
    if (job.all_posted()) line.waiting.erase(*std::exchange(job.waiting, std::nullopt));
    if (!job.copies()) continue;
    copying_ |= !line.waiting.empty() && line.load < kLineLoad;
    break;  // One copy under the lock at a time.
  }
  return changed;
}

void Transfers::CheckName(Line& line, const rdmad_address& stale) {
  line.state = Line::State::kChecking;
  const auto found = [this, &line, again = stale.incarnation != 0, opening = opening_](
                         const Error& error, const Destination& holder) {
    if (opening != opening_) return;
    const bool same = !error && holder.peer.address.incarnation == line.peer.address.incarnation;
    // The token may have come faster than the news of a restart.
    if (!same && !error && !again) return CheckName(line, holder.peer.address);
    line.state = same ? Line::State::kReady : Line::State::kUnchecked;
    if (same) {
      line.peer.address = holder.peer.address;
      return;
    }
    Error reason = error ? error : StaleTokenError(line.peer);
    if (reason.status == RDMAD_NOT_FOUND) reason.status = RDMAD_UNKNOWN_PEER;
    FailWaiting(line, reason);
  };
  backend_->FindPeer({line.peer.name, stale}, found);
}

void Transfers::FailWaiting(Line& line, const Error& error) {
  while (!line.waiting.empty()) {
    Job& job = *line.waiting.front();
    Stop(job, error);
    FinishIfIdle(job);
  }
}

void Transfers::Stop(Job& job, const Error& reason) {
  if (!job.failure) job.failure = reason;
  if (job.failure.status == RDMAD_TIMED_OUT)
    job.failure.status = RDMAD_UNAVAILABLE;  // It would mean "not yet".
  if (job.waiting) job.line->waiting.erase(*std::exchange(job.waiting, std::nullopt));
}

void Transfers::OnCompletion(const rings::Completion& completion) {
  // The daemon, which is trusted, gives the pointer back.
  auto& batch = *reinterpret_cast<Transfer::Batch*>(completion.user_data);
  Job& job = static_cast<Job&>(*batch.transfer);
  Line& line = *job.line;
  line.load -= LoadOfBatch(job);
  if (!line.waiting.empty()) waiting_lines_.insert(&line);
  job.EndBatch(batch, completion.status == 0 && !job.failure);
  if (completion.status != 0) Stop(job, ExplainCompletion(completion, true, Describe(line.peer)));
  FinishIfIdle(job);
}

void Transfers::FinishIfIdle(Job& job) {
  if (job.waiting || !job.batches().empty()) return;
  job.ending = true;
  if (job.failure) return ExplainAndFinish(job);
  if (!job.notice) return Finish(job);
  job.Release();
  job.failure = outbox_.Post(job.line->peer.view(), rings::Envelope::Tagged(job.notice_tag),
                             std::as_bytes(std::span(*job.notice)), job.ticket);
  noticing_.push_back(&job);
}

bool Transfers::TakeNotices() {
  const size_t taken = std::erase_if(noticing_, [&](Job* job) {
    if (!job->failure) {
      std::optional<Error> outcome = outbox_.outcomes().Claim(job->ticket);
      if (!outcome) return false;
      job->failure = *std::move(outcome);
    }
    if (job->failure) job->failure.text.insert(0, "the data has moved, but its notice failed: ");
    Finish(*job);
    return true;
  });
  return taken != 0;
}

// The engine cannot tell a restart from an end, so the daemon is asked.
void Transfers::ExplainAndFinish(Job& job) {
  using rings::Cause;
  const Cause cause = job.failure.cause;
  Line& line = *job.line;
  if (cause != Cause::kUnknownPeer && cause != Cause::kPeerClosed && cause != Cause::kTimedOut)
    return Finish(job);
  if (line.state == Line::State::kReady) line.state = Line::State::kUnchecked;
  if (cause == Cause::kUnknownPeer) job.failure = PeerClosedError(Describe(line.peer));
  if (line.peer.name.empty()) return Finish(job);
  backend_->FindPeer(
      line.peer, [this, &job, opening = opening_](const Error& error, const Destination& holder) {
        if (opening != opening_) return;
        if (!error && holder.peer.address.incarnation != job.token().incarnation) {
          job.failure = {RDMAD_PEER_RESTARTED,
                         Describe(job.line->peer) +
                             " has restarted, which ended its grants; ask it for a new token"};
        }
        Finish(job);
      });
}

void Transfers::Finish(Job& job) {
  --std::exchange(job.line, nullptr)->jobs;
  job.Release();
  unfinished_.erase(job.number);
  if (job.forgotten) Forget(job.number);
}

std::optional<Error> Transfers::Claim(uint64_t number) {
  const auto found = jobs_.find(number);
  if (found == jobs_.end() || found->second.forgotten) return UnknownTransferError();
  if (found->second.line != nullptr) return std::nullopt;
  return std::move(jobs_.extract(found).mapped().failure);
}

std::optional<Error> Transfers::Peek(uint64_t number) const {
  const auto found = jobs_.find(number);
  if (found == jobs_.end()) return UnknownTransferError();
  if (found->second.line != nullptr) return std::nullopt;
  return found->second.failure;
}

void Transfers::Forget(uint64_t number) {
  const auto found = jobs_.find(number);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  job.forgotten = true;
  if (job.line != nullptr) return;
  if (job.failure && job.failure.status != RDMAD_CANCELLED)
    outbox_.outcomes().AddFailure(job.failure);
  jobs_.erase(found);
}

void Transfers::Cancel(uint64_t number) {
  const auto found = jobs_.find(number);
  if (found == jobs_.end() || found->second.line == nullptr) return;
  Job& job = found->second;
  const Error cancelled{RDMAD_CANCELLED,
                        "the transfer was cancelled, and some of its bytes may have moved"};
  if (std::erase(noticing_, &job) != 0) {
    outbox_.outcomes().Unwatch(job.ticket);
    Stop(job, {RDMAD_CANCELLED, "the data has moved, and its notice may still arrive"});
    return Finish(job);
  }
  if (std::exchange(job.ending, true)) return;
  Stop(job, cancelled);
  for (const Transfer::Batch& batch : job.batches()) {
    backend_->Post({.peer = job.token().incarnation,
                    .opcode = rings::Opcode::kCancelTransfer,
                    .tag = reinterpret_cast<uint64_t>(&batch)});
  }
  FinishIfIdle(job);
}

void Transfers::CancelAll() {
  for (const uint64_t number : std::set(unfinished_)) {
    Job& job = jobs_.at(number);
    Stop(job, {RDMAD_CLOSED, "the endpoint was closed, and " + ExplainWait(number).text});
    Cancel(number);
  }
}

Error Transfers::ExplainWait(uint64_t number) const {
  const Job& job = jobs_.at(number);
  const std::string who = Describe(job.line->peer);
  return {
      RDMAD_TIMED_OUT,
      job.ticket != 0
          ? "the data has moved, but " + who +
                " has not taken its notice in time; check that it is reading, or allow more time"
          : "a transfer with " + who +
                " did not finish in time; check that both daemons run, allow more time, or "
                "cancel it"};
}

}  // namespace rdmad::core
