#include "server/directory/registration.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "server/directory/backoff.h"

namespace rdmad::directory {
namespace {

constexpr size_t kRegisterBatch = 1000;
constexpr size_t kMaxLeases = 4;  // Older ones, of repairs that failed, are left to expire.
constexpr size_t kMaxLoggedCauses = 8;
constexpr int kRenewalsPerPeriod = 3;
constexpr std::chrono::seconds kLeaseWait{5};

absl::Status Repairing() {
  return absl::UnavailableError(
      "this daemon is registering its members with the directory again; try again in a moment");
}

absl::Status NameLost() {
  return absl::FailedPreconditionError(
      "another daemon took this one's node name while it was cut off from the directory; stop one "
      "of the two, and give it its own --node");
}

absl::Status Stopping() { return absl::CancelledError("the daemon is stopping"); }

}  // namespace

Registration::Registration(Backend& backend, std::chrono::milliseconds period)
    : backend_(backend),
      period_(period),
      keeper_([this](const std::stop_token& stop) { Run(stop); }) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return rounds_finished_ > 0; });
}

Registration::~Registration() {
  keeper_.request_stop();
  keeper_.join();
  if (!health_.ok()) return;  // Waiting again would only delay the stop; the lease ends by itself.
  for (const uint64_t lease : leases_) {
    if (const absl::Status status = backend_.Revoke(lease); !status.ok()) {
      spdlog::warn("this daemon's members stay until its lease ends: {}",
                   std::string(status.message()));
      return;
    }
  }
}

std::vector<absl::Status> Registration::Join(const std::string& group,
                                             std::span<const Member> members) {
  absl::StatusOr<std::vector<absl::Status>> results = TryJoin(group, members);
  // The lease was gone, so nothing was applied, and the next one may do.
  if (absl::IsNotFound(results.status())) results = TryJoin(group, members);
  if (results.ok()) return *std::move(results);
  std::vector<absl::Status> failures(
      members.size(), absl::IsNotFound(results.status()) ? Repairing() : results.status());
  return failures;
}

absl::StatusOr<std::vector<absl::Status>> Registration::TryJoin(const std::string& group,
                                                                std::span<const Member> members) {
  RDMAD_RETURN_IF_ERROR(AwaitLease());
  const std::lock_guard write_lock(write_mutex_);
  RDMAD_RETURN_IF_ERROR(CheckRoom(group, members.size()));
  const uint64_t lease = UsableLease();
  if (lease == 0) return absl::NotFoundError("the lease was given up meanwhile");

  absl::StatusOr<std::vector<absl::Status>> results =
      backend_.Join(lease, group, members, Takeover::kNever);
  if (!results.ok()) {
    RequestRepair();
    return results;
  }
  for (size_t i = 0; i < members.size(); ++i) {
    if (!(*results)[i].ok()) continue;
    if (joined_[group].insert_or_assign(members[i].name, Entry{members[i]}).second) ++joined_count_;
  }
  return results;
}

absl::Status Registration::CheckRoom(const std::string& group, size_t members) const {
  if (group == kNodesGroup || group == kSecretGroup) return absl::OkStatus();
  // Each of the daemon's own groups has one member.
  const size_t own = joined_.count(kNodesGroup) + joined_.count(kSecretGroup);
  if (joined_count_ - own + members > kMaxJoinedMembers) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a daemon registers at most ", kMaxJoinedMembers,
                     " members; have some leave, or join through another daemon"));
  }
  if (joined_.size() - own >= kMaxJoinedGroups && !joined_.contains(group)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a daemon has members in at most ", kMaxJoinedGroups,
                     " groups; leave some, or join through another daemon"));
  }
  const std::lock_guard lock(mutex_);
  return name_lost_;
}

void Registration::Replace(const std::string& group, const Member& member) {
  const std::lock_guard write_lock(write_mutex_);
  const auto entries = joined_.find(group);
  if (entries == joined_.end() || !entries->second.contains(member.name)) return;
  Entry& entry = entries->second.at(member.name);
  if (entry.member.address.incarnation != member.address.incarnation) return;
  if (std::exchange(entry.member, member) == member || entry.displaced) return;
  const uint64_t lease = UsableLease();
  if (lease != 0) {
    const auto results = backend_.Join(lease, group, {&member, 1}, Takeover::kIfOwn);
    if (results.ok() && results->front().ok()) return;
  }
  RequestRepair();  // The old record then expires with its lease, and this one follows.
}

void Registration::Leave(const std::string& group, std::span<const Member> members) {
  const std::lock_guard write_lock(write_mutex_);
  const auto entries = joined_.find(group);
  if (entries == joined_.end()) return;
  std::vector<Member> leaving;
  for (const Member& member : members) {
    const auto found = entries->second.find(member.name);
    if (found != entries->second.end() &&
        found->second.member.address.incarnation == member.address.incarnation) {
      leaving.push_back(std::move(found->second.member));
      entries->second.erase(found);
    }
  }
  if (entries->second.empty()) joined_.erase(entries);
  if (leaving.empty()) return;
  joined_count_ -= leaving.size();
  if (group == kNodesGroup) {
    const std::lock_guard lock(mutex_);
    name_lost_ = absl::OkStatus();
  }
  const uint64_t lease = UsableLease();
  if (lease == 0 || !backend_.Leave(lease, group, leaving).ok()) RequestRepair();
}

void Registration::OnDisplaced(DisplacedCallback callback) {
  const std::lock_guard write_lock(write_mutex_);
  on_displaced_ = std::move(callback);
}

absl::Status Registration::health() const {
  const std::lock_guard lock(mutex_);
  return health_.ok() ? name_lost_ : health_;
}

void Registration::AwaitBackend(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const uint64_t round = RequestRound();
  changed_.wait(lock, stop, [&] { return rounds_finished_ >= round && health_.ok(); });
}

absl::Status Registration::AwaitLease() {
  std::unique_lock lock(mutex_);
  const auto usable = [this] { return usable_lease_ != 0 && health_.ok(); };
  if (usable()) return absl::OkStatus();
  const uint64_t round = RequestRound();
  if (changed_.wait_for(lock, kLeaseWait, [&] { return usable() || rounds_finished_ >= round; })) {
    return health_;
  }
  return health_.ok() ? Repairing() : health_;
}

uint64_t Registration::UsableLease() const {
  const std::lock_guard lock(mutex_);
  return health_.ok() ? usable_lease_ : 0;
}

void Registration::RequestRepair() {
  const std::lock_guard lock(mutex_);
  usable_lease_ = 0;
  if (health_.ok()) RequestRound();  // Otherwise the keeper is retrying at its own pace.
}

uint64_t Registration::RequestRound() {
  round_requested_ = true;
  changed_.notify_all();
  return rounds_started_ + 1;
}

void Registration::Run(const std::stop_token& stop) {
  Backoff backoff(period_);
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    round_requested_ = false;
    ++rounds_started_;
    lock.unlock();
    const absl::Status status = Maintain(stop);
    lock.lock();
    if (stop.stop_requested() && status == Stopping()) return;
    Report(status);
    ++rounds_finished_;
    changed_.notify_all();

    if (status.ok()) backoff.Reset();
    const TimePoint next =
        status.ok() ? renewal_due_ : std::chrono::steady_clock::now() + backoff.Next();
    changed_.wait_until(lock, stop, next, [this] { return round_requested_; });
  }
}

void Registration::Carry(Archive& archive) {
  const std::lock_guard write_lock(write_mutex_);
  archive(archive.loading() ? inherited_ : joined_);
  inherited_lease_ = archive.Value(UsableLease());
}

std::optional<Member> Registration::TakeOver() {
  const std::lock_guard write_lock(write_mutex_);
  joined_ = std::exchange(inherited_, {});
  for (const auto& [group, entries] : joined_) joined_count_ += entries.size();
  {
    // With no lease, a repair moves the members to a new one.
    const std::lock_guard lock(mutex_);
    usable_lease_ = lease_to_adopt_ = inherited_lease_;
    RequestRound();
  }
  const auto nodes = joined_.find(kNodesGroup);
  return nodes != joined_.end() ? std::optional(nodes->second.begin()->second.member)
                                : std::nullopt;
}

void Registration::AdoptInheritedLease() {
  std::unique_lock lock(mutex_);
  const uint64_t lease = std::exchange(lease_to_adopt_, 0);
  // A repair that was under way has moved the members to a lease of ours.
  if (lease == 0 || (usable_lease_ != lease && usable_lease_ != 0)) return;
  lock.unlock();
  for (const uint64_t own : std::exchange(leases_, {lease})) backend_.Revoke(own).IgnoreError();
  has_displaced_ = true;  // The next pass finds out.
}

absl::Status Registration::Maintain(const std::stop_token& stop) {
  AdoptInheritedLease();
  RDMAD_RETURN_IF_ERROR(RenewLeases());
  std::unique_lock lock(mutex_);
  const bool needs_repair = usable_lease_ == 0 || leases_.empty();
  if (needs_repair) usable_lease_ = 0;
  lock.unlock();
  if (needs_repair) return Repair(stop);

  if (!has_displaced_) return absl::OkStatus();
  // This can wait for the next round, and the next renewal must not wait for a long write.
  const std::unique_lock write_lock(write_mutex_, std::try_to_lock);
  if (!write_lock.owns_lock()) return absl::OkStatus();
  absl::Status status = Register(/*only_displaced=*/true, stop);
  if (!status.ok()) RequestRepair();
  return status;
}

absl::Status Registration::RenewLeases() {
  renewal_due_ = std::chrono::steady_clock::now() + period_ / kRenewalsPerPeriod;
  for (auto lease = leases_.begin(); lease != leases_.end();) {
    absl::Status status = backend_.Renew(*lease).status();
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    lease = status.ok() ? lease + 1 : leases_.erase(lease);
  }
  return absl::OkStatus();
}

absl::Status Registration::Repair(const std::stop_token& stop) {
  // Before the lock, so that a Leave does not wait while the back end is away.
  RDMAD_ASSIGN_OR_RETURN(const Lease lease, backend_.Grant(period_));
  if (leases_.size() == kMaxLeases)
    leases_.erase(leases_.begin() + 1);  // The first holds the most.
  leases_.push_back(lease.id);

  const std::lock_guard write_lock(write_mutex_);
  RDMAD_RETURN_IF_ERROR(Register(/*only_displaced=*/false, stop));
  while (leases_.size() > 1) {
    RDMAD_RETURN_IF_ERROR(backend_.Revoke(leases_.front()));
    leases_.erase(leases_.begin());
  }
  const std::lock_guard lock(mutex_);
  usable_lease_ = lease.id;
  Report(absl::OkStatus());  // Under write_mutex_, or a waiting Leave would ask for another repair.
  return absl::OkStatus();
}

absl::Status Registration::Register(bool only_displaced, const std::stop_token& stop) {
  const uint64_t lease = leases_.back();
  has_displaced_ = false;
  for (auto& [group, entries] : joined_) {
    std::vector<Entry*> due;
    for (auto& [name, entry] : entries) {
      if (entry.displaced || !only_displaced) due.push_back(&entry);
    }
    for (size_t done = 0; done < due.size(); done += kRegisterBatch) {
      if (stop.stop_requested()) return Stopping();
      if (std::chrono::steady_clock::now() >= renewal_due_) RDMAD_RETURN_IF_ERROR(RenewLeases());
      if (leases_.empty() || leases_.back() != lease) return Repairing();
      RDMAD_RETURN_IF_ERROR(RegisterBatch(
          group, std::span(due).subspan(done, std::min(kRegisterBatch, due.size() - done))));
    }
  }
  return absl::OkStatus();
}

absl::Status Registration::RegisterBatch(const std::string& group,
                                         std::span<Entry* const> entries) {
  std::vector<Member> members;
  members.reserve(entries.size());
  for (const Entry* entry : entries) members.push_back(entry->member);
  const absl::StatusOr<std::vector<absl::Status>> results =
      backend_.Join(leases_.back(), group, members, Takeover::kIfEqual);
  if (!results.ok()) return absl::IsNotFound(results.status()) ? Repairing() : results.status();

  if (group == kSecretGroup) return absl::OkStatus();  // Any daemon's secret will do.
  bool logged = false;
  for (size_t i = 0; i < entries.size(); ++i) {
    const absl::Status& result = (*results)[i];
    if (!result.ok() && !entries[i]->displaced && !std::exchange(logged, true)) {
      spdlog::warn("a member lost its name in an outage: {}", std::string(result.message()));
    }
    entries[i]->displaced = !result.ok();
    has_displaced_ |= !result.ok();
    if (absl::IsAlreadyExists(result)) ReportIfTaken(group, *entries[i]);
  }
  if (group == kNodesGroup) {
    const std::lock_guard lock(mutex_);
    name_lost_ = absl::IsAlreadyExists(results->front()) ? NameLost() : absl::OkStatus();
  }
  return absl::OkStatus();
}

// The holder may be our own record under an older lease, or one that a backup has brought back.
void Registration::ReportIfTaken(const std::string& group, Entry& entry) {
  if (entry.reported || !on_displaced_ || backend_.MayHoldStaleMembers()) return;
  const absl::StatusOr<Member> holder = backend_.Resolve(group, entry.member.name);
  entry.reported = holder.ok() && holder->address.incarnation != entry.member.address.incarnation;
  if (entry.reported) on_displaced_(group, entry.member);
}

// Needs mutex_. Each cause of an outage is logged once, however many tries it takes.
void Registration::Report(const absl::Status& status) {
  if (status.ok()) logged_causes_.clear();
  if (!status.ok() && logged_causes_.size() < kMaxLoggedCauses &&
      logged_causes_.emplace(status.message()).second) {
    spdlog::warn("{}; retrying, and known peers stay usable", std::string(status.message()));
  } else if (!health_.ok() && status.ok()) {
    spdlog::info("the directory is reachable, and this daemon's members are registered");
  }
  health_ = status;
}

}  // namespace rdmad::directory
