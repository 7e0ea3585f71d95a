// A simulated user of one-sided transfers, which checks their contract at every call back.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "dataplane/one_sided/agent.h"
#include "tests/unit/transport/world.h"

namespace rdmad::one_sided {

namespace sim = transport::sim;
using transport::Time;

// Memory that an agent is lent. It starts as zeros, and data has neither those nor sim::kScribble.
// So a byte that is misplaced, or moved after the loan has ended, shows.
class Loan {
 public:
  explicit Loan(size_t bytes) : memory_(bytes + 2 * kMargin), allowed_(memory_) {}

  std::span<std::byte> lent() { return std::span(memory_).subspan(kMargin, size()); }
  size_t size() const { return memory_.size() - 2 * kMargin; }
  bool ended() const { return !at_end_.empty(); }

  // Those bytes may come to hold `data`. With `present`, they do now.
  void Allow(uint64_t offset, std::span<const std::byte> data, bool present);
  // Whether they do, or did when the loan ended.
  bool Holds(uint64_t offset, uint64_t length) const;
  void End();
  // Null unless a byte has changed that must not.
  const char* Damage() const;

 private:
  static constexpr size_t kMargin = 64;

  std::vector<std::byte> memory_;
  std::vector<std::byte> allowed_;
  std::vector<std::byte> at_end_;
};

class Party;

struct Shared {
  Party& owner;
  Loan loan;
  GrantSpec spec;
  rings::GrantKey key;
  uint64_t used = 0;  // Each transfer has a part of its own, so that its bytes can be told apart.
  Time revoke_asked_at = transport::kNever;
  Time revoked_at = transport::kNever;
};

// The ranges of a transfer lie in as many slots, in a different order at each end.
struct Shape {
  uint64_t bytes() const { return uint64_t{ranges} * slot_bytes; }

  uint32_t ranges = 1;
  uint32_t slot_bytes = 1;
  bool full = false;  // Otherwise each range takes a random part of its slot.
};

// What became of one transfer.
struct Job {
  bool succeeded() const { return outcome && outcome->ok(); }

  Party& initiator;
  Shared& grant;
  Loan loan;
  Request request;
  uint64_t number = 0;
  std::vector<rings::Range> ranges;
  std::vector<rings::Range> list;  // The copy that the agent reads.
  bool forbidden = false;          // The grant did not allow it when it started.
  bool cancelled = false;
  std::optional<Outcome> outcome;
  Time ended_at = transport::kNever;
};

class Party final : private Owner {
 public:
  Party(sim::World& world, sim::Machine& machine);

  sim::Machine& machine() const { return machine_; }
  uint64_t incarnation() const { return incarnation_; }
  bool open() const { return agent_.has_value(); }
  // Whether it waits for no transfer and no revocation.
  bool settled() const { return !open() || unanswered_ == 0; }
  size_t parts_served() { return open() ? agent_->target().parts() : 0; }
  std::deque<Job>& jobs() { return jobs_; }
  std::deque<Shared>& grants() { return grants_; }

  // Without this, it knows the other only by what comes from there.
  void Learn(const Party& other);
  // As from the directory.
  void HearOfDeath(const Party& other);
  // `spec` needs no memory.
  Shared& Share(size_t bytes, GrantSpec spec = {.access = rings::kRead | rings::kWrite});
  void Revoke(Shared& grant);
  // The grant must have shape.bytes() unused.
  Job& Start(Shared& grant, uint32_t access, const Shape& shape, bool wrong_secret = false);
  void Cancel(Job& job);
  void Close();

  void CheckMemory();
  void CheckNothingIsLeft();

  Time serve_delay{};  // The most that it takes to answer Wake.

 private:
  void Wake() override;
  std::optional<transport::Host> Locate(uint64_t incarnation) override;
  std::span<const transport::Host> HostsOf(uint64_t incarnation) override;
  void OnTransferEnd(uint64_t user_data, uint64_t target, const Outcome& outcome) override;
  void OnRevoked(uint64_t user_data) override;
  void OnMoved(bool /*sent*/, uint32_t /*bytes*/) override {}

  Agent& Use();
  void EndLoan(Loan& loan);

  sim::World& world_;
  sim::Machine& machine_;
  const uint64_t incarnation_;
  std::map<uint64_t, std::vector<transport::Host>> known_;
  std::deque<Shared> grants_;
  std::deque<Job> jobs_;
  size_t unanswered_ = 0;
  bool waking_ = false;
  std::optional<Agent> agent_;
};

}  // namespace rdmad::one_sided
