#include "server/directory/errand_board.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::directory {
namespace {

constexpr size_t kMaxNotices = 64;
constexpr ptrdiff_t kMaxJobsOfAKind = 8;
constexpr size_t kPartsPerWrite = 1000;
constexpr std::chrono::seconds kAnswerLeasePeriod{10};
// A node may hold only a few leases, so the answers of this long share one.
constexpr std::chrono::seconds kAnswerLeaseUse{3};
constexpr std::chrono::milliseconds kCancelCheck{100};

// A part's blob starts with the number of parts. An answer's text starts with its status code.
constexpr size_t kPartBytes = kMaxBlobBytes - 1;
constexpr size_t kMaxParts = Errands::kMaxBytes / kPartBytes + 1;

std::string NoticeGroup() { return absl::StrCat(kErrandPrefix, "errands"); }
std::string TaskGroup(const std::string& id, size_t part) {
  return absl::StrCat(kErrandPrefix, "tasks.", id, ".", part);
}
std::string AnswerGroup(const std::string& id) {
  return absl::StrCat(kErrandPrefix, "answers.", id);
}
std::string BoxGroup(const std::string& box) { return absl::StrCat(kErrandPrefix, "box.", box); }

std::vector<std::string> CutIntoParts(const std::string& text) {
  std::vector<std::string> parts(std::max<size_t>((text.size() + kPartBytes - 1) / kPartBytes, 1));
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = static_cast<char>(parts.size()) + text.substr(i * kPartBytes, kPartBytes);
  }
  return parts;
}

// 0 if it is no part.
size_t PartCount(const std::string& blob) {
  const size_t count = blob.empty() ? 0 : static_cast<uint8_t>(blob.front());
  return count <= kMaxParts ? count : 0;
}

absl::Status TooLongForErrand(const std::string& what, size_t size) {
  return absl::ResourceExhaustedError(absl::StrCat(
      what, " has ", size, " bytes, and an errand carries ", Errands::kMaxBytes, "; ask for less"));
}

// Puts answers together from their parts, which are named PART.RANDOM so that no node can take
// another's names. The directory vouches for Member::node.
class AnswerCollector {
 public:
  explicit AnswerCollector(const std::map<std::string, std::string>& tasks) {
    for (const auto& [node, task] : tasks) awaited_[node];
  }

  void Hear(const Update& update) {
    const std::lock_guard lock(mutex_);
    refusal_.Update(update.refusal);
    for (const Change& change : update.changes) {
      if (change.kind == Change::Kind::kJoined) Add(change.member);
    }
    if (awaited_.empty() || !refusal_.ok()) finished_.notify_all();
  }

  absl::StatusOr<Errands::Answers> Wait(TimePoint deadline,
                                        const std::function<bool()>& cancelled) {
    for (;;) {
      if (cancelled()) return absl::CancelledError("the errand was cancelled");
      const TimePoint now = std::chrono::steady_clock::now();
      std::unique_lock lock(mutex_);
      RDMAD_RETURN_IF_ERROR(refusal_);
      if (!awaited_.empty() && now < deadline) {
        finished_.wait_until(lock, std::min(deadline, now + kCancelCheck));
        continue;
      }
      for (const auto& [node, parts] : std::exchange(awaited_, {})) {
        answers_.emplace(node, absl::DeadlineExceededError(absl::StrCat(
                                   "node ", Quote(node), " did not answer; check that its daemon ",
                                   "runs, is up to date and reaches the directory")));
      }
      return std::move(answers_);
    }
  }

 private:
  void Add(const Member& member) {
    const auto found = awaited_.find(member.node);
    const size_t count = PartCount(member.blob);
    size_t index = 0;
    if (found == awaited_.end() ||
        !absl::SimpleAtoi(member.name.substr(0, member.name.find('.')), &index) || index >= count) {
      return;
    }
    found->second[index] = member.blob.substr(1);
    if (found->second.size() < count) return;
    std::string text;
    for (const auto& [place, part] : found->second) text += part;
    if (text.empty()) return;
    const auto code = static_cast<absl::StatusCode>(static_cast<uint8_t>(text.front()));
    text.erase(0, 1);
    if (code == absl::StatusCode::kOk) {
      answers_.emplace(member.node, std::move(text));
    } else {
      answers_.emplace(member.node, absl::Status(code, text));
    }
    awaited_.erase(found);
  }

  std::mutex mutex_;
  std::condition_variable finished_;
  std::map<std::string, std::map<size_t, std::string>> awaited_;
  Errands::Answers answers_;
  absl::Status refusal_;
};

}  // namespace

absl::StatusOr<Errands::Answers> ErrandBoard::Ask(const std::string& kind,
                                                  const std::map<std::string, std::string>& tasks,
                                                  std::chrono::milliseconds timeout,
                                                  const std::function<bool()>& cancelled) {
  RDMAD_RETURN_IF_ERROR(ValidateName("kind of errand", kind));
  for (const auto& [node, task] : tasks) {
    RDMAD_RETURN_IF_ERROR(ValidateName("node name", node));
    if (task.size() > kMaxBytes) return TooLongForErrand("a task", task.size());
  }
  if (tasks.empty()) return Answers();
  if (!asking_.try_acquire()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this daemon has ", kMaxAsking, " errands under way, its limit; try again shortly"));
  }
  const ScopedSubscription turn([this] { asking_.release(); });

  const Notice notice{absl::StrCat(NewIncarnation()), kind, node_};
  AnswerCollector collector(tasks);
  const auto watch = watches_.Subscribe(AnswerGroup(notice.id),
                                        [&](const auto& update) { collector.Hear(*update); });
  RDMAD_ASSIGN_OR_RETURN(const Lease lease, backend_.Grant(timeout + kAnswerLeasePeriod));
  const absl::Status posted = Post(lease.id, notice, tasks);
  absl::StatusOr<Answers> answers =
      posted.ok() ? collector.Wait(std::chrono::steady_clock::now() + timeout, cancelled) : posted;
  backend_.Revoke(lease.id).IgnoreError();  // It ends by itself.
  return answers;
}

absl::Status ErrandBoard::Post(uint64_t lease, const Notice& notice,
                               const std::map<std::string, std::string>& tasks) {
  std::vector<std::vector<Member>> by_part(kMaxParts);
  std::string words = notice.kind;
  for (const auto& [node, task] : tasks) {
    size_t index = 0;
    for (std::string& part : CutIntoParts(task)) {
      by_part[index++].push_back(Carrier(node_, node, std::move(part)));
    }
    absl::StrAppend(&words, " ", node);
  }
  for (size_t part = 0; part < kMaxParts; ++part) {
    RDMAD_RETURN_IF_ERROR(Write(lease, TaskGroup(notice.id, part), by_part[part]));
  }
  // Naming the nodes, where they fit, saves all others from looking for a task.
  const Member member =
      Carrier(node_, notice.id, words.size() <= kMaxBlobBytes ? words : notice.kind);
  return Write(lease, NoticeGroup(), {&member, 1});
}

absl::Status ErrandBoard::Write(uint64_t lease, const std::string& group,
                                std::span<const Member> members) {
  while (!members.empty()) {
    const auto batch = members.first(std::min(members.size(), kPartsPerWrite));
    members = members.subspan(batch.size());
    RDMAD_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                           backend_.Join(lease, group, batch, Takeover::kNever));
    for (const absl::Status& result : results) RDMAD_RETURN_IF_ERROR(result);
  }
  return absl::OkStatus();
}

std::unique_ptr<Subscription> ErrandBoard::Serve(const std::string& kind, Handler handler) {
  {
    const std::lock_guard lock(mutex_);
    handlers_[kind] = std::move(handler);
  }
  std::call_once(listening_, [this] {
    subscription_ = watches_.Subscribe(NoticeGroup(), [this](const auto& news) { Hear(*news); });
    dispatcher_ = std::jthread([this](const std::stop_token& stop) { Dispatch(stop); });
  });
  return std::make_unique<ScopedSubscription>([this, kind] { EndService(kind); });
}

void ErrandBoard::EndService(const std::string& kind) {
  std::list<Job> ending;  // Waited for after the lock is released.
  const std::lock_guard lock(mutex_);
  handlers_.erase(kind);
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto job = next++;
    if (job->notice.kind != kind) continue;
    job->thread.request_stop();
    ending.splice(ending.end(), jobs_, job);
  }
}

void ErrandBoard::Hear(const Update& update) {
  const std::lock_guard lock(mutex_);
  for (const Change& change : update.changes) {
    const Member& member = change.member;
    if (change.kind == Change::Kind::kLeft) {
      std::erase_if(notices_, [&](const Notice& notice) { return notice.id == member.name; });
      for (Job& job : jobs_) {
        if (job.notice.id == member.name) job.thread.request_stop();
      }
      continue;
    }
    const std::vector<std::string> words = absl::StrSplit(member.blob, ' ');
    const bool ours = words.size() == 1 || std::count(words.begin() + 1, words.end(), node_) != 0;
    if (ours && notices_.size() < kMaxNotices) {
      notices_.push_back({member.name, words.front(), member.node});
    }
  }
  changed_.notify_all();
}

void ErrandBoard::Dispatch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !notices_.empty(); }) &&
         !stop.stop_requested()) {
    const Notice notice = std::move(notices_.front());
    notices_.pop_front();
    lock.unlock();
    if (std::optional<std::string> task = ReadTask(notice)) {
      const absl::Status started = Start(notice, *std::move(task));
      if (!started.ok()) Answer(notice, started);
    }
    lock.lock();
  }
}

std::optional<std::string> ErrandBoard::ReadTask(const Notice& notice) {
  std::string task;
  for (size_t part = 0, count = 1; part < count; ++part) {
    const absl::StatusOr<Member> member = backend_.Resolve(TaskGroup(notice.id, part), node_);
    if (!member.ok() || member->node != notice.asker) return std::nullopt;
    count = PartCount(member->blob);
    if (count == 0) return std::nullopt;
    task.append(member->blob, 1);
  }
  return task;
}

absl::Status ErrandBoard::Start(const Notice& notice, std::string task) {
  const std::lock_guard lock(mutex_);
  const auto handler = handlers_.find(notice.kind);
  if (handler == handlers_.end()) {
    return absl::UnimplementedError(absl::StrCat("node ", Quote(node_), " does not know ",
                                                 Quote(notice.kind), "; upgrade its daemon"));
  }
  jobs_.remove_if([](const Job& job) { return job.done; });
  const auto same_kind = [&](const Job& job) { return job.notice.kind == notice.kind; };
  if (std::count_if(jobs_.begin(), jobs_.end(), same_kind) >= kMaxJobsOfAKind) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "node ", Quote(node_), " is busy with ", kMaxJobsOfAKind, " others; try again shortly"));
  }
  Job& job = jobs_.emplace_back(Job{notice});
  job.thread = std::jthread(
      [this, &job, run = handler->second, task = std::move(task)](const std::stop_token& stop) {
        const absl::StatusOr<std::string> answer = run(task, stop);
        if (!stop.stop_requested()) Answer(job.notice, answer);
        const std::lock_guard finishing(mutex_);
        job.done = true;
      });
  return absl::OkStatus();
}

void ErrandBoard::Answer(const Notice& notice, const absl::StatusOr<std::string>& answer) {
  absl::Status status = answer.status();
  if (answer.ok() && answer->size() > kMaxBytes) {
    status = TooLongForErrand("the answer", answer->size());
  }
  const std::string text =
      static_cast<char>(status.code()) +
      (status.ok() ? *answer : std::string(status.message().substr(0, kMaxBytes)));
  // The asker reports a node whose answer does not come.
  WriteBriefly(AnswerGroup(notice.id), CutIntoParts(text)).IgnoreError();
}

absl::Status ErrandBoard::SendLetter(const std::string& box, const std::string& letter) {
  return WriteBriefly(BoxGroup(box), {letter});
}

std::unique_ptr<Subscription> ErrandBoard::ReadLetters(
    const std::string& box, std::function<void(const std::string&)> reader) {
  return watches_.Subscribe(BoxGroup(box), [reader = std::move(reader)](const auto& update) {
    for (const Change& change : update->changes) {
      if (change.kind == Change::Kind::kJoined) reader(change.member.blob);
    }
  });
}

absl::Status ErrandBoard::WriteBriefly(const std::string& group,
                                       const std::vector<std::string>& parts) {
  for (bool again = false;; again = true) {
    const uint64_t random = NewIncarnation();
    std::vector<Member> members;
    members.reserve(parts.size());
    for (const std::string& part : parts) {
      members.push_back(Carrier(node_, absl::StrCat(members.size(), ".", random), part));
    }
    RDMAD_ASSIGN_OR_RETURN(const uint64_t lease, AnswerLease(/*fresh=*/again));
    absl::Status status = Write(lease, group, members);
    if (again || !absl::IsNotFound(status)) return status;
  }
}

absl::StatusOr<uint64_t> ErrandBoard::AnswerLease(bool fresh) {
  const std::lock_guard lock(lease_mutex_);
  const TimePoint now = std::chrono::steady_clock::now();
  if (fresh || now >= answer_lease_stale_) {
    RDMAD_ASSIGN_OR_RETURN(const Lease lease, backend_.Grant(kAnswerLeasePeriod));
    answer_lease_ = lease.id;
    answer_lease_stale_ = now + kAnswerLeaseUse;
  }
  return answer_lease_;
}

}  // namespace rdmad::directory
