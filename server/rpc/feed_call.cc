#include "server/rpc/feed_call.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "server/directory/queued_feed.h"
#include "server/rpc/node_rights.h"
#include "server/rpc/support/directory_convert.h"
#include "server/rpc/support/reactors.h"

namespace rdmad::rpc {
namespace {

// If every change went out at once, N daemons that start together would cost N * N messages. So
// among more feeds than this, each rests after a burst, and merges what came meanwhile.
constexpr size_t kCrowd = 16;
constexpr std::chrono::microseconds kRestForEachFeed{200};
constexpr std::chrono::microseconds kLongestRest = std::chrono::milliseconds(500);

class FeedCall final : public StreamingCall<v1::FeedRequest, v1::FeedResponse> {
 public:
  FeedCall(directory::Store* store, const access::GroupRules& rules, LongCalls& feeds,
           grpc::CallbackServerContext& context)
      : StreamingCall(feeds, context, /*room=*/4),
        rules_(rules),
        feeds_(feeds),
        feed_(std::bind_front(&directory::Store::Subscribe, store), [this] { Wake(); }) {}

 private:
  using Clock = runtime::Event::Clock;

  Progress Advance() override {
    if (const uint64_t version = rules_.version();
        std::exchange(rules_version_, version) != version && caller().node() &&
        rules_.Binds(caller().certificate)) {
      return absl::CancelledError("the rules have changed");  // Its next feed is checked anew.
    }
    // A refusal must not come between the pages of one snapshot.
    requests_wait_ = !pages_.done() || !HasRoom();
    if (!requests_wait_) {
      for (const v1::FeedRequest& request : TakeRequests()) Apply(request);
    }
    if (Ended()) return absl::CancelledError("the feed has ended");
    if (const Clock::time_point now = Clock::now(); now < rest_until_) {
      WakeWithin(rest_until_ - now);
    } else {
      WriteUpdates();
    }
    return kGoesOn;
  }

  void Apply(const v1::FeedRequest& request) {
    if (request.group().empty()) {
      watches_.erase(request.watch());
      return feed_.Remove(request.watch());
    }
    absl::Status refusal = CheckGroupUse(rules_, caller(), request.group());
    if (refusal.ok() && watches_.size() >= kMaxFeedWatches) {
      refusal = absl::ResourceExhaustedError(absl::StrCat(
          "this daemon watches ", kMaxFeedWatches, " groups, its limit; stop watching some"));
    }
    if (refusal.ok()) {
      watches_.insert(request.watch());
      return feed_.Add(request.watch(), request.group());
    }
    v1::FeedResponse response;
    response.set_watch(request.watch());
    *response.mutable_refusal() = ToProto(refusal);
    Write(std::move(response));
  }

  void WriteUpdates() {
    const auto feeds = static_cast<int64_t>(feeds_.size());
    const bool crowded = std::cmp_greater(feeds, kCrowd);
    for (bool wrote = false; HasRoom(); wrote = true) {
      v1::FeedResponse response;
      if (pages_.done()) {
        const std::optional<directory::Feed::Event> event = feed_.TryNext(/*merge=*/crowded);
        if (!event) {
          if (wrote && crowded)
            rest_until_ = Clock::now() + std::min(kRestForEachFeed * feeds, kLongestRest);
          return;
        }
        paged_watch_ = event->watch;
        if (event->update->message) {
          *response.mutable_message() = ToProto(*event->update->message);
        } else {
          pages_ = UpdatePages(event->update);
        }
      }
      response.set_watch(paged_watch_);
      if (!pages_.done()) *response.mutable_page() = pages_.Next();
      Write(std::move(response));
      if (pages_.done() && std::exchange(requests_wait_, false)) return Wake();
    }
  }

  const access::GroupRules& rules_;
  LongCalls& feeds_;
  uint64_t rules_version_ = rules_.version();
  absl::flat_hash_set<uint64_t> watches_;
  UpdatePages pages_;
  uint64_t paged_watch_ = 0;
  bool requests_wait_ = false;
  Clock::time_point rest_until_;
  directory::QueuedFeed feed_;
};

}  // namespace

grpc::ServerBidiReactor<v1::FeedRequest, v1::FeedResponse>* StartFeed(
    directory::Store* store, const access::GroupRules& rules, LongCalls& feeds,
    grpc::CallbackServerContext& context, absl::StatusOr<access::Principal> caller) {
  return (new FeedCall(store, rules, feeds, context))->Start(std::move(caller));
}

}  // namespace rdmad::rpc
