#include "tests/unit/transport/party.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace rdmad::one_sided {
namespace {

constexpr size_t kLongestRange = 10 << 20;
constexpr uint32_t kDataOffsets = 1 << 16;

std::span<const std::byte> SomeData(sim::Random& random, size_t length) {
  static const std::vector<uint64_t> words = [] {
    std::vector<uint64_t> all((kLongestRange + kDataOffsets) / sizeof(uint64_t));
    std::mt19937_64 source(1);
    for (uint64_t& word : all) word = (source() & 0x7f7f7f7f7f7f7f7f) | 0x0101010101010101;
    return all;
  }();
  return std::as_bytes(std::span(words)).subspan(random.Between(0, kDataOffsets), length);
}

}  // namespace

void Loan::Allow(uint64_t offset, std::span<const std::byte> data, bool present) {
  if (ended()) return;
  std::ranges::copy(data, &allowed_[kMargin + offset]);
  if (present) std::ranges::copy(data, &memory_[kMargin + offset]);
}

bool Loan::Holds(uint64_t offset, uint64_t length) const {
  const std::vector<std::byte>& bytes = ended() ? at_end_ : memory_;
  return std::memcmp(&bytes[kMargin + offset], &allowed_[kMargin + offset], length) == 0;
}

void Loan::End() {
  if (ended()) return;
  at_end_ = memory_;
  std::memset(memory_.data(), std::to_integer<int>(sim::kScribble), memory_.size());
}

const char* Loan::Damage() const {
  if (ended() && (memory_[0] != sim::kScribble ||
                  std::memcmp(memory_.data(), &memory_[1], memory_.size() - 1) != 0)) {
    return "memory was written after it was given back";
  }
  const std::vector<std::byte>& bytes = ended() ? at_end_ : memory_;
  if (std::memcmp(bytes.data(), allowed_.data(), bytes.size()) == 0) return nullptr;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == allowed_[i] || bytes[i] == std::byte{0}) continue;
    return bytes[i] == sim::kScribble ? "memory was read after it was given back"
                                      : "a byte landed where it does not belong";
  }
  return nullptr;
}

Party::Party(sim::World& world, sim::Machine& machine)
    : world_(world), machine_(machine), incarnation_(world.random.Next() | 1) {
  agent_.emplace(machine.Use(), incarnation_, transport::kAdmins, static_cast<Owner&>(*this));
}

Agent& Party::Use() {
  machine_.Use();
  return *agent_;
}

void Party::Learn(const Party& other) {
  std::vector<transport::Host>& hosts = known_[other.incarnation_];
  for (uint16_t rail = hosts.size(); rail < world_.rails; ++rail)
    hosts.push_back(other.machine_.host(rail));
}

void Party::HearOfDeath(const Party& other) {
  if (open()) Use().lanes().Fail(other.incarnation_, transport::Result::kClosed);
}

Shared& Party::Share(size_t bytes, GrantSpec spec) {
  Shared& grant = grants_.emplace_back(Shared{*this, Loan(bytes)});
  spec.memory = {grants_.size(), grant.loan.lent()};
  grant.spec = spec;
  grant.key = Use().target().Share(spec, world_.random.Next());
  if (spec.expires_at == transport::kNever) return grant;
  // Parts that are under way end at the next tick.
  const Time grace = machine_.config().timeout / 20 + 10 * world_.weather.latency +
                     2 * (serve_delay + world_.weather.poll_delay);
  world_.After(spec.expires_at + grace - world_.now(), [this, &grant] {
    if (open()) EndLoan(grant.loan);
  });
  return grant;
}

void Party::Revoke(Shared& grant) {
  if (!open()) return;
  const bool first = grant.revoke_asked_at == transport::kNever;
  if (first) grant.revoke_asked_at = world_.now();
  unanswered_ += first ? 1 : 0;
  world_.Check(Use().target().Revoke(grant.key.generation, grant.spec.memory.region) == first,
               "a grant could not be revoked exactly once");
}

Job& Party::Start(Shared& grant, uint32_t access, const Shape& shape, bool wrong_secret) {
  Learn(grant.owner);
  const uint64_t base = std::exchange(grant.used, grant.used + shape.bytes());
  Job& job = jobs_.emplace_back(
      Job{*this, grant, Loan(shape.bytes()), {grant.key, grant.used, access}, jobs_.size()});
  job.request.grant.secret += wrong_secret ? 1 : 0;
  job.forbidden = wrong_secret || (grant.spec.access & access) == 0 ||
                  (grant.spec.peer != 0 && grant.spec.peer != incarnation_) ||
                  world_.now() >= std::min(grant.revoke_asked_at, grant.spec.expires_at);

  sim::Random& random = world_.random;
  std::vector<uint64_t> slots(shape.ranges);
  std::iota(slots.begin(), slots.end(), 0);
  for (uint32_t i = 0; i < shape.ranges; ++i) {
    std::swap(slots[i], slots[random.Between(i, shape.ranges - 1)]);
    const uint32_t length = shape.full ? shape.slot_bytes : random.Between(1, shape.slot_bytes);
    const rings::Range range{uint64_t{i} * shape.slot_bytes,
                             base + (slots[i] + 1) * shape.slot_bytes - length, length};
    job.ranges.push_back(range);
    const std::span<const std::byte> data = SomeData(random, length);
    const bool write = access == rings::kWrite;
    if (write || !job.forbidden) job.loan.Allow(range.local_offset, data, write);
    if (!write || !job.forbidden) grant.loan.Allow(range.remote_offset, data, !write);
  }
  job.list = job.ranges;
  ++unanswered_;
  Use().initiator().Start({job.number,
                           grant.owner.incarnation_,
                           job.request,
                           {0, job.loan.lent()},
                           {0, std::as_writable_bytes(std::span(job.list))}});
  return job;
}

void Party::Cancel(Job& job) {
  if (!open()) return;
  job.cancelled |= !job.outcome;
  Use().initiator().Cancel(job.grant.owner.incarnation_, job.number);
}

void Party::Close() {
  machine_.Use();
  agent_.reset();
  for (Shared& grant : grants_) grant.loan.End();
  for (Job& job : jobs_) job.loan.End();
}

void Party::Wake() {
  if (std::exchange(waking_, true)) return;
  world_.After(world_.random.UpTo(serve_delay), [this] {
    waking_ = false;
    if (open()) Use().Serve(world_.now());
  });
}

std::optional<transport::Host> Party::Locate(uint64_t incarnation) {
  const auto found = known_.find(incarnation);
  return found != known_.end() ? std::optional(found->second.front()) : std::nullopt;
}

std::span<const transport::Host> Party::HostsOf(uint64_t incarnation) {
  const auto found = known_.find(incarnation);
  if (found == known_.end() || world_.rails == 1) return {};
  return found->second;
}

void Party::EndLoan(Loan& loan) {
  world_.Check(!machine_.rc().Touches(loan.lent()), "memory came back from under a device");
  loan.End();
}

void Party::OnTransferEnd(uint64_t user_data, uint64_t target, const Outcome& outcome) {
  Job& job = jobs_.at(user_data);
  if (job.outcome) return world_.Fail("a transfer ended twice");
  world_.Check(target == job.grant.owner.incarnation_, "a transfer ended with another target");
  job.outcome = outcome;
  job.ended_at = world_.now();
  --unanswered_;
  EndLoan(job.loan);
  job.list = std::vector<rings::Range>();
  if (!outcome.ok()) return;
  world_.Check(!job.forbidden, "a transfer succeeded that its grant does not allow");
  const auto arrived = [&](const rings::Range& range) {
    return job.loan.Holds(range.local_offset, range.length) &&
           job.grant.loan.Holds(range.remote_offset, range.length);
  };
  world_.Check(std::ranges::all_of(job.ranges, arrived), "success, though a byte is missing");
}

void Party::OnRevoked(uint64_t user_data) {
  Shared& grant = grants_.at(user_data - 1);
  if (grant.revoked_at != transport::kNever) return world_.Fail("a grant was revoked twice");
  grant.revoked_at = world_.now();
  --unanswered_;
  EndLoan(grant.loan);
  // Only the local device is waited for.
  world_.Check(grant.revoked_at - grant.revoke_asked_at <= 8 * world_.weather.latency + serve_delay,
               "revoking waited for a peer");
}

void Party::CheckMemory() {
  for (const Shared& grant : grants_) {
    if (const char* damage = grant.loan.Damage()) world_.Fail(std::string("granted: ") + damage);
  }
  for (const Job& job : jobs_) {
    if (const char* damage = job.loan.Damage()) world_.Fail(std::string("local: ") + damage);
  }
}

void Party::CheckNothingIsLeft() {
  if (!open()) return;
  std::set<uint64_t> held;
  agent_->ForEachRegion([&](uint64_t region) { held.insert(region); });
  std::set<uint64_t> live;
  for (const Shared& grant : grants_) {
    if (grant.revoked_at == transport::kNever) live.insert(grant.spec.memory.region);
  }
  world_.Check(held == live && agent_->target().grants() == live.size(),
               "the agent does not hold exactly the grants that are left");
  world_.Check(agent_->initiator().idle() && parts_served() == 0 && !agent_->lanes().has_events(),
               "an idle agent holds a part or an event");
}

}  // namespace rdmad::one_sided
