#include "server/rpc/watch_calls.h"

#include <unordered_set>

#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/queued_feed.h"
#include "server/rpc/support/directory_convert.h"
#include "server/rpc/support/reactors.h"

namespace rdmad::rpc {
namespace {

// What one caller may see of a group, under the rules as they are now.
class WatchedGroup {
 public:
  WatchedGroup(const Watchable& source, std::string group, LongCall& call)
      : rules_(source.rules),
        group_(std::move(group)),
        feed_(
            [this, &directory = source.directory](const auto& name, directory::Watcher watcher) {
              return directory.SubscribeAs(viewer_, name, std::move(watcher));
            },
            [&call] { call.Wake(); }) {}

  // Starts the watch, or acts on a change of the rules.
  absl::Status ApplyRules(const access::Principal& who) {
    const uint64_t version = rules_.version();
    if (std::exchange(rules_version_, version) == version) return absl::OkStatus();
    const auto old = std::exchange(rule_, rules_.Find(group_));
    RDMAD_ASSIGN_OR_RETURN(viewer_, rules_.AdmitObserver(who, group_));
    if (watch_ != 0 && (viewer_.sees_all || (old && rule_ ? *old == *rule_ : old == rule_)))
      return absl::OkStatus();
    feed_.Add(++watch_, group_);  // For a snapshot of what it sees now.
    feed_.Remove(watch_ - 1);
    return absl::OkStatus();
  }

  // Null if there is none now.
  absl::StatusOr<std::shared_ptr<const directory::Update>> Next() {
    const std::optional<directory::Feed::Event> event = feed_.TryNext(/*merge=*/false);
    if (!event) return nullptr;
    RDMAD_RETURN_IF_ERROR(event->update->refusal);
    return event->update;
  }

 private:
  const access::GroupRules& rules_;
  const std::string group_;
  std::optional<uint64_t> rules_version_;
  std::shared_ptr<const access::GroupRule> rule_;
  directory::Viewer viewer_;
  uint64_t watch_ = 0;
  directory::QueuedFeed feed_;
};

class WatchCall final : public WritingCall<v1::WatchResponse> {
 public:
  WatchCall(const Watchable& source, grpc::CallbackServerContext& context, const std::string& group)
      : WritingCall(source.calls, context, /*room=*/2), group_(source, group, *this) {}

 private:
  Progress Advance() override {
    RDMAD_RETURN_IF_ERROR(group_.ApplyRules(caller()));
    while (HasRoom()) {
      if (pages_.done()) {
        RDMAD_ASSIGN_OR_RETURN(const auto update, group_.Next());
        if (update == nullptr) break;
        pages_ = UpdatePages(update);
      }
      Write(pages_.Next());
    }
    return kGoesOn;
  }

  WatchedGroup group_;
  UpdatePages pages_;
};

class WaitCondition {
 public:
  explicit WaitCondition(const v1::WaitRequest& request)
      : members_(request.members()), wanted_(request.names().begin(), request.names().end()) {}

  void Apply(const directory::Update& update) {
    if (update.snapshot) {
      present_.clear();
      found_ = 0;
    }
    for (const directory::Change& change : update.changes) {
      const std::string& name = change.member.name;
      if (change.kind == directory::Change::Kind::kJoined) {
        if (present_.insert(name).second) found_ += wanted_.count(name);
      } else if (present_.erase(name) != 0) {
        found_ -= wanted_.count(name);
      }
    }
  }

  bool holds() const { return present_.size() >= members_ && found_ == wanted_.size(); }
  size_t group_size() const { return present_.size(); }

 private:
  uint64_t members_;
  std::unordered_set<std::string> wanted_;
  std::unordered_set<std::string> present_;
  size_t found_ = 0;  // How many of wanted_ are in present_.
};

class WaitCall final : public ReactingCall<> {
 public:
  WaitCall(const Watchable& source, const v1::WaitRequest& request, v1::WaitResponse& response)
      : ReactingCall(source.calls),
        group_(source, request.group(), *this),
        condition_(request),
        response_(response) {}

 private:
  Progress Advance() override {
    RDMAD_RETURN_IF_ERROR(group_.ApplyRules(caller()));
    for (;;) {
      RDMAD_ASSIGN_OR_RETURN(const auto update, group_.Next());
      if (update == nullptr) return kGoesOn;
      condition_.Apply(*update);
      if (!condition_.holds()) continue;
      response_.set_members(condition_.group_size());
      *response_.mutable_cursor() = ToProto(update->cursor);
      return absl::OkStatus();
    }
  }

  WatchedGroup group_;
  WaitCondition condition_;
  v1::WaitResponse& response_;
};

}  // namespace

grpc::ServerWriteReactor<v1::WatchResponse>* StartWatch(const Watchable& source,
                                                        grpc::CallbackServerContext& context,
                                                        absl::StatusOr<access::Principal> caller,
                                                        const v1::WatchRequest& request) {
  return (new WatchCall(source, context, request.group()))->Start(std::move(caller));
}

grpc::ServerUnaryReactor* StartWait(const Watchable& source,
                                    absl::StatusOr<access::Principal> caller,
                                    const v1::WaitRequest& request, v1::WaitResponse& response) {
  absl::Status refusal = CheckBatchSize(request.names_size());
  for (const std::string& name : request.names()) {
    if (refusal.ok()) refusal = ValidateName("member name", name);
  }
  if (!refusal.ok()) caller = refusal;
  return (new WaitCall(source, request, response))->Start(std::move(caller));
}

}  // namespace rdmad::rpc
