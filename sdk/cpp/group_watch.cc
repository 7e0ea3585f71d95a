#include <grpcpp/completion_queue.h>
#include <poll.h>

#include <array>
#include <tuple>

#include "common/base/text.h"
#include "rdmad/groups.h"
#include "sdk/cpp/background.h"
#include "sdk/cpp/group_tracker.h"
#include "sdk/cpp/process.h"

namespace rdmad {

class GroupWatch::Follower {
 public:
  Follower(Client client, std::string_view group, const WatchOptions& options, os::Descriptor ready,
           os::Descriptor interrupted)
      : client_(std::move(client)),
        group_(group),
        tracker_(options.grace),
        ready_(std::move(ready)),
        interrupted_(std::move(interrupted)),
        thread_(sdk::StartWithoutSignals([this](const std::stop_token& stop) { Run(stop); })) {}

  absl::StatusOr<GroupEvent> Next(Deadline deadline) {
    for (eventfd_t count = 0;;) {
      if (eventfd_read(interrupted_.get(), &count) == 0) {
        return absl::CancelledError("the wait was interrupted");
      }
      if (const std::lock_guard lock(mutex_); !queue_.empty()) {
        GroupEvent event = std::move(queue_.front());
        queue_.pop_front();
        if (queue_.empty() && end_.ok()) eventfd_read(ready_.get(), &count);
        if (queue_.size() == kMaxQueued) room_.notify_one();
        return event;
      } else if (!end_.ok()) {
        return end_;
      }
      const Deadline now = Deadline::clock::now();
      if (now >= deadline) {
        return absl::DeadlineExceededError("group " + Quote(group_) +
                                           " had no event in time; call again to wait longer");
      }
      const auto wait = std::min<Deadline::duration>(deadline - now, std::chrono::hours(1));
      std::array<pollfd, 2> either{{{ready_.get(), POLLIN}, {interrupted_.get(), POLLIN}}};
      poll(either.data(), either.size(),
           std::chrono::ceil<std::chrono::milliseconds>(wait).count());
    }
  }

  int descriptor() const { return ready_.get(); }
  void Interrupt() { eventfd_write(interrupted_.get(), 1); }

 private:
  // Past this we stop reading. The daemon then bounds its own queue, and sends a new snapshot.
  static constexpr size_t kMaxQueued = 1024;

  void Run(const std::stop_token& stop) {
    sdk::OutagePauses pauses;
    for (bool first = true;; first = false) {
      absl::Status status = Follow(stop);
      if (stop.stop_requested()) return;
      if (status.ok()) continue;
      // The daemon's limit on watches may lift, so it does not end one that has been working.
      if (absl::IsPermissionDenied(status) || absl::IsInvalidArgument(status) ||
          (absl::IsResourceExhausted(status) && first && !tracker_.synced())) {
        const std::lock_guard lock(mutex_);
        end_ = std::move(status);
        eventfd_write(ready_.get(), 1);
        return;
      }
      if (tracker_.synced()) pauses = {};
      tracker_.Disconnect(std::move(status));
      Publish(stop);
      if (!Reconnect(pauses, stop)) return;
    }
  }

  bool Reconnect(sdk::OutagePauses& pauses, const std::stop_token& stop) {
    while (pauses.Pause(stop)) {
      absl::StatusOr<Client> client = client_.Reconnect(kNoWait);
      if (!client.ok()) continue;
      client_ = *std::move(client);
      return true;
    }
    return false;
  }

  // One Watch call, to its end. OK means to call again at once. It is asynchronous so that a grace
  // can end during a read.
  absl::Status Follow(const std::stop_token& stop) {
    grpc::CompletionQueue completions;
    const auto succeeded = [&] {
      void* tag = nullptr;
      bool ok = false;
      while (tracker_.deadline() != kNoDeadline) {
        const auto until =
            std::chrono::system_clock::now() + (tracker_.deadline() - Deadline::clock::now());
        if (completions.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::TIMEOUT) return ok;
        tracker_.Expire(Deadline::clock::now());
        Publish(stop);
      }
      return completions.Next(&tag, &ok) && ok;
    };

    v1::WatchRequest request;
    request.set_group(group_);
    const auto context = client_.NewContext(kNoDeadline);
    const std::stop_callback cancel(stop, [&] { context->TryCancel(); });
    const auto stream =
        client_.stub<v1::Directory::Stub>().AsyncWatch(context.get(), request, &completions, this);
    v1::WatchResponse page;
    for (bool open = succeeded(); open;) {
      stream->Read(&page, this);
      open = succeeded();
      if (open) {
        repeats_ = 0;
        tracker_.Apply(page, Deadline::clock::now());
      }
      Publish(stop);
    }
    grpc::Status status;
    stream->Finish(&status, this);
    succeeded();
    if (client_.ShouldRepeat(*context, status, repeats_++)) return absl::OkStatus();
    // A daemon that is stopping cancels its calls.
    if (status.ok() || status.error_code() == grpc::CANCELLED) return client_.DaemonGoneError();
    return client_.Translate(status);
  }

  void Publish(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (GroupEvent& event : tracker_.TakeEvents()) {
      if (queue_.empty()) eventfd_write(ready_.get(), 1);
      queue_.push_back(std::move(event));
    }
    room_.wait(lock, stop, [this] { return queue_.size() <= kMaxQueued; });
  }

  // The thread's own.
  Client client_;
  const std::string group_;
  sdk::GroupTracker tracker_;
  int repeats_ = 0;

  std::mutex mutex_;
  std::condition_variable_any room_;
  std::deque<GroupEvent> queue_;
  absl::Status end_;
  const os::Descriptor ready_;  // Readable while there is an event or an end.
  const os::Descriptor interrupted_;

  std::jthread thread_;  // Last, so that it ends first.
};

absl::StatusOr<std::unique_ptr<GroupWatch>> GroupWatch::Open(const Client& client,
                                                             std::string_view group,
                                                             const WatchOptions& options) {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  if (options.grace.count() < 0 || options.grace > std::chrono::hours(1)) {
    return absl::InvalidArgumentError("the grace is out of range; give 0 to 3600 seconds");
  }
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor ready, sdk::NewEventDescriptor());
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor interrupted, sdk::NewEventDescriptor());
  std::unique_ptr<GroupWatch> watch(new GroupWatch);
  watch->follower_ =
      std::make_unique<Follower>(client, group, options, std::move(ready), std::move(interrupted));
  return watch;
}

GroupWatch::GroupWatch() = default;

GroupWatch::~GroupWatch() {
  if (sdk::Forked()) std::ignore = follower_.release();  // Its thread is the parent's.
}

absl::StatusOr<GroupEvent> GroupWatch::Next(Deadline deadline) {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  RDMAD_ASSIGN_OR_RETURN(GroupEvent event, follower_->Next(deadline));
  if (event.kind == GroupEvent::Kind::kJoined) members_[event.member.name()] = event.member;
  if (event.kind == GroupEvent::Kind::kLeft) members_.erase(event.member.name());
  return event;
}

int GroupWatch::descriptor() const { return sdk::Forked() ? -1 : follower_->descriptor(); }

void GroupWatch::Interrupt() noexcept {
  if (!sdk::Forked()) follower_->Interrupt();
}

}  // namespace rdmad
