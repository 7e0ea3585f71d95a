#include "server/peer_rpc/peer_rpc.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/fanout.h"

namespace rdmad::peer_rpc {
namespace {

using directory::RelayMessage;
using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr char kRequest[] = "request";
constexpr char kAnswer[] = "answer";
constexpr char kCancel[] = "cancel";

constexpr size_t kMaxCalls = 16;
constexpr size_t kMaxJobsOfAMethod = 8;
// An answer is kept for a request that is repeated because the answer was lost.
constexpr size_t kKeptAnswers = 64;
constexpr milliseconds kFirstRepeat{500};
constexpr milliseconds kCancelCheck{100};

absl::Status TooLong(const std::string& what, size_t size) {
  return absl::ResourceExhaustedError(absl::StrCat(
      what, " has ", size, " bytes, and daemons exchange ", PeerRpc::kMaxBytes, "; ask for less"));
}

}  // namespace

PeerRpc::PeerRpc(directory::Directory& directory)
    : relay_(directory.relay()),
      node_(directory.node()),
      subscription_(relay_.Listen(directory::NodeChannel(node_),
                                  std::bind_front(&PeerRpc::OnMessage, this))) {}

absl::StatusOr<PeerRpc::Answers> PeerRpc::Ask(const std::string& method,
                                              const std::map<std::string, std::string>& requests,
                                              milliseconds timeout,
                                              const std::function<bool()>& cancelled) {
  for (const auto& [node, request] : requests) {
    if (request.size() > kMaxBytes) return TooLong("a request", request.size());
  }
  std::unique_lock lock(mutex_);
  if (calls_.size() == kMaxCalls) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this daemon has ", kMaxCalls, " requests under way, its limit; try again shortly"));
  }
  const uint64_t id = NewIncarnation();
  calls_.emplace(id, Call{method, requests});
  const absl::Status status = AwaitAnswers(lock, id, timeout, cancelled);
  if (!absl::IsUnavailable(status)) SendToSilent(lock, id, kCancel).IgnoreError();
  Answers answers = std::move(calls_.extract(id).mapped().answers);
  RDMAD_RETURN_IF_ERROR(status);
  for (const auto& [node, request] : requests) {
    if (answers.contains(node)) continue;
    answers[node] = absl::DeadlineExceededError(
        absl::StrCat("node ", Quote(node), " did not answer; check that its daemon ",
                     "runs, is up to date and reaches the directory"));
  }
  return answers;
}

absl::Status PeerRpc::AwaitAnswers(std::unique_lock<std::mutex>& lock, uint64_t id,
                                   milliseconds timeout, const std::function<bool()>& cancelled) {
  RDMAD_RETURN_IF_ERROR(SendToSilent(lock, id, kRequest));
  const Call& call = calls_.at(id);
  const steady_clock::time_point start = steady_clock::now();
  for (milliseconds repeat_after = kFirstRepeat; call.answers.size() < call.requests.size();) {
    const steady_clock::duration waited = steady_clock::now() - start;
    if (cancelled()) return absl::CancelledError("the request was cancelled");
    if (waited >= timeout) break;
    if (waited >= repeat_after) {
      repeat_after *= 2;
      SendToSilent(lock, id, kRequest).IgnoreError();  // Those nodes then count as silent.
    } else {
      changed_.wait_for(lock, kCancelCheck);
    }
  }
  return absl::OkStatus();
}

absl::Status PeerRpc::SendToSilent(std::unique_lock<std::mutex>& lock, uint64_t id,
                                   const char* kind) {
  const Call& call = calls_.at(id);
  v1::PeerCall payload;
  payload.set_id(id);
  payload.set_method(call.method);
  std::vector<RelayMessage> messages;
  for (const auto& [node, request] : call.requests) {
    if (call.answers.contains(node)) continue;
    if (kind == kRequest) payload.set_body(request);
    messages.push_back({directory::NodeChannel(node), kind, payload.SerializeAsString()});
  }
  lock.unlock();
  absl::Status status = messages.empty() ? absl::OkStatus() : relay_.Send(messages);
  lock.lock();
  return status;
}

std::unique_ptr<directory::Subscription> PeerRpc::Serve(const std::string& method,
                                                        Handler handler) {
  const std::lock_guard lock(mutex_);
  services_[method].handler = std::move(handler);
  return std::make_unique<directory::ScopedSubscription>([this, method] {
    std::unique_lock ending(mutex_);
    services_[method].handler = nullptr;
    for (auto& [key, job] : jobs_) {
      if (job.method == method) job.stop.request_stop();
    }
    changed_.wait(ending, [&] { return services_[method].running == 0; });
  });
}

void PeerRpc::OnMessage(const RelayMessage& message) {
  v1::PeerCall payload;
  if (!payload.ParseFromString(message.payload)) return;
  const JobKey key(message.node, payload.id());
  const std::lock_guard lock(mutex_);
  if (message.kind == kRequest) OnRequest(key, payload);
  if (message.kind == kAnswer) OnAnswer(key, payload);
  if (message.kind == kCancel && jobs_.contains(key)) jobs_.at(key).stop.request_stop();
}

void PeerRpc::OnAnswer(const JobKey& key, const v1::PeerCall& answer) {
  const auto& [node, id] = key;
  const auto found = calls_.find(id);
  if (found == calls_.end() || !found->second.requests.contains(node)) return;
  Call& call = found->second;
  const absl::Status status(static_cast<absl::StatusCode>(answer.status().code()),
                            answer.status().message());
  call.answers.emplace(node, status.ok() ? Answer(answer.body()) : status);
  if (call.answers.size() == call.requests.size()) changed_.notify_all();
}

void PeerRpc::OnRequest(const JobKey& key, const v1::PeerCall& request) {
  const auto [job, is_new] = jobs_.try_emplace(key, Job{request.method()});
  if (job->second.answer) SendLater(*job->second.answer);
  if (!is_new) return;
  const auto service = services_.find(request.method());
  if (service == services_.end() || !service->second.handler) {
    return Finish(key, absl::UnimplementedError(
                           absl::StrCat("node ", Quote(node_), " does not know ",
                                        Quote(request.method()), "; upgrade its daemon")));
  }
  if (service->second.running == kMaxJobsOfAMethod) {
    return Finish(key, absl::ResourceExhaustedError(
                           absl::StrCat("node ", Quote(node_), " is busy with ", kMaxJobsOfAMethod,
                                        " others; try again shortly")));
  }
  ++service->second.running;
  workers_.Post([this, key, service, handler = service->second.handler, body = request.body(),
                 stop = job->second.stop.get_token()] {
    Answer answer = handler(body, stop);
    if (stop.stop_requested()) answer = absl::CancelledError("its daemon is stopping");
    const std::lock_guard lock(mutex_);
    Finish(key, std::move(answer));
    --service->second.running;
    changed_.notify_all();
  });
}

void PeerRpc::Finish(const JobKey& key, Answer answer) {
  if (answer.ok() && answer->size() > kMaxBytes) answer = TooLong("the answer", answer->size());
  v1::PeerCall payload;
  payload.set_id(key.second);
  payload.set_body(answer.value_or(""));
  payload.mutable_status()->set_code(answer.status().raw_code());
  payload.mutable_status()->set_message(
      std::string(answer.status().message().substr(0, kMaxBytes)));
  SendLater(jobs_.at(key).answer.emplace(
      RelayMessage{directory::NodeChannel(key.first), kAnswer, payload.SerializeAsString()}));
  finished_.push_back(key);
  if (finished_.size() <= kKeptAnswers) return;
  jobs_.erase(finished_.front());
  finished_.pop_front();
}

// What is dropped or lost is asked for again.
void PeerRpc::SendLater(RelayMessage message) {
  if (unsent_ == kKeptAnswers) return;
  ++unsent_;
  workers_.Post([this, message = std::move(message)] {
    relay_.Send({&message, 1}).IgnoreError();
    const std::lock_guard lock(mutex_);
    --unsent_;
  });
}

}  // namespace rdmad::peer_rpc
