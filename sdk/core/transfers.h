#pragma once

#include <list>
#include <map>
#include <set>

#include "sdk/core/outbox.h"
#include "sdk/core/transfer.h"

namespace rdmad::core {

// An endpoint's reads and writes, from their start until the application has their outcomes. It
// never waits, and each target has a window of its own. Every call needs the endpoint's lock.
class Transfers {
 public:
  explicit Transfers(Outbox& outbox) : outbox_(outbox) {}

  void Attach(Backend& backend) { backend_ = &backend; }
  // Every unfinished one fails.
  void Detach(const Error& cause);

  // `number` names it from then on.
  Error Start(const rdmad_transfer_request& request, uint32_t access, uint64_t& number);
  // Nothing while it has no outcome.
  std::optional<Error> Claim(uint64_t number);
  // The same, but the outcome stays. It also knows a forgotten one until that ends.
  std::optional<Error> Peek(uint64_t number) const;
  void Cancel(uint64_t number);
  void CancelAll();
  // Leaves its outcome to a flush.
  void Forget(uint64_t number);

  uint64_t started() const { return last_number_; }
  // Whether the first so many have outcomes.
  bool Finished(uint64_t count) const {
    return unfinished_.empty() || *unfinished_.begin() > count;
  }
  // For a time-out.
  Error ExplainWait(uint64_t number) const;
  Error ExplainWait() const { return ExplainWait(*unfinished_.begin()); }

  // Whether Launch may have something to do.
  bool has_work() const { return !waiting_lines_.empty() || !noticing_.empty(); }
  // Posts what can go now. False if nothing has changed.
  bool Launch();
  // Whether Launch has more to do at once.
  bool copying() const { return copying_; }
  // For those of kTransfer.
  void OnCompletion(const rings::Completion& completion);

 private:
  struct Job;
  // The way to the incarnation of a token, under one name. The name is empty for an address.
  struct Line {
    enum class State : uint8_t { kUnchecked, kChecking, kReady };

    Peer peer;
    bool by_name = false;
    State state = State::kUnchecked;
    std::list<Job*> waiting;  // Those with batches left to post, oldest first.
    size_t jobs = 0;
    size_t load = 0;  // Of its batches in the engine.
  };
  struct Job : Transfer {
    uint64_t number = 0;
    Line* line = nullptr;  // Until it has its outcome.
    std::optional<std::list<Job*>::iterator> waiting;
    std::optional<std::string> notice;
    uint64_t notice_tag = 0;
    uint64_t ticket = 0;  // The notice's.
    Error failure;
    bool ending = false;  // A cancel can do no more for it.
    bool forgotten = false;
  };

  Line& LineFor(const rdmad_peer& peer, uint64_t incarnation);
  bool Launch(Line& line);
  // Asks whether the name is that of the token's endpoint. `stale` is an incarnation that is not.
  void CheckName(Line& line, const rdmad_address& stale);
  void FailWaiting(Line& line, const Error& error);
  // It does not finish the job.
  void Stop(Job& job, const Error& reason);
  void FinishIfIdle(Job& job);
  void ExplainAndFinish(Job& job);
  void Finish(Job& job);
  bool TakeNotices();

  Outbox& outbox_;
  Backend* backend_ = nullptr;
  uint64_t opening_ = 0;
  uint64_t last_number_ = 0;
  std::unordered_map<uint64_t, Job> jobs_;  // By number.
  std::set<uint64_t> unfinished_;
  std::map<std::pair<uint64_t, std::string>, Line> lines_;
  std::set<Line*, std::less<>> waiting_lines_;
  std::vector<Job*> noticing_;
  bool copying_ = false;
};

}  // namespace rdmad::core
