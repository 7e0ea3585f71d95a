#include "server/directory/etcd/session.h"

#include "common/base/text.h"

namespace rdmad::etcd {

Session::~Session() {
  context_.TryCancel();
  for (Attempt& attempt : attempts_) attempt.context.TryCancel();
  tick_.Cancel();
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
    if (tag != &wake_) delete static_cast<Handler*>(tag);
  }
}

void Session::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(task));
  if (posted_.size() > 1) return;
  wake_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &wake_);
}

void Session::RunPosted() {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> tasks = std::exchange(posted_, {});
  lock.unlock();
  for (const auto& task : tasks) task();
}

void Session::Open(std::function<void(wire::WatchResponse&)> on_response,
                   std::function<void()> on_tick) {
  on_response_ = std::move(on_response);
  on_tick_ = std::move(on_tick);
  connection_ = cluster_.Current();
  RequireLeader(context_);
  stream_ = grpc::GenericStub(connection_.channel).PrepareCall(&context_, kWatchMethod, &queue_);
  stream_->StartCall(Tag([this](bool ok) {
    if (!ok) return Finish();
    ReadNext();
    writable_ = true;
    WriteNext();
  }));
  ScheduleTick();
}

void Session::Step() {
  void* tag = nullptr;
  bool ok = false;
  queue_.Next(&tag, &ok);
  if (tag == &wake_) return RunPosted();
  const std::unique_ptr<Handler> handler(static_cast<Handler*>(tag));
  (*handler)(ok);
}

void Session::ScheduleTick() {
  tick_.Set(&queue_, std::chrono::system_clock::now() + std::chrono::seconds(1), Tag([this](bool) {
    ScheduleTick();
    on_tick_();
  }));
}

void Session::Send(const char* method, const google::protobuf::MessageLite& request,
                   Patience patience,
                   std::function<void(const absl::Status&, grpc::ByteBuffer&)> done) {
  const auto attempt = attempts_.emplace(attempts_.end());
  attempt->connection = connection_;
  attempt->Start(method, Serialize(request), std::chrono::system_clock::now() + patience.total,
                 queue_, Tag([this, attempt, done = std::move(done)](bool) {
                   const absl::Status refusal = Refusal(attempt->status);
                   if (attempt->status.ok() || absl::IsOutOfRange(refusal)) {
                     done(refusal, attempt->response);
                   } else {
                     Fail(attempt->status);
                   }
                   attempts_.erase(attempt);
                 }));
}

void Session::Fail(const grpc::Status& status) {
  Break(Refusal(status));
  if (!status_.ok()) return;
  cluster_.Abandon(connection_, status);
  Break(absl::UnavailableError("the feed from etcd has broken: " + Quote(status.error_message())));
}

void Session::ReadNext() {
  stream_->Read(&incoming_, Tag([this](bool ok) {
    if (!ok) return Finish();
    wire::WatchResponse response;
    Break(Parse(incoming_, response));
    if (!status_.ok()) return;
    on_response_(response);
    ReadNext();
  }));
}

void Session::Write(const wire::WatchRequest& request) {
  outgoing_.push_back(Serialize(request));
  WriteNext();
}

void Session::WriteNext() {
  if (!writable_ || outgoing_.empty()) return;
  writable_ = false;
  stream_->Write(outgoing_.front(), Tag([this](bool ok) {
                   outgoing_.pop_front();
                   writable_ = ok;  // If not, the read fails too.
                   WriteNext();
                 }));
}

void Session::Finish() {
  stream_->Finish(&ending_, Tag([this](bool) { Fail(ending_); }));
}

}  // namespace rdmad::etcd
