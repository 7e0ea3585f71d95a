#include "server/rpc/registry_feed.h"

#include <mutex>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "server/rpc/convert.h"
#include "server/rpc/directory_convert.h"

namespace rdmad::rpc {
namespace {

// Lets nothing come between the pages of one snapshot.
class FeedWriter {
 public:
  explicit FeedWriter(FeedStream& stream) : stream_(stream) {}

  bool Write(uint64_t watch, const directory::Update& update) {
    v1::FeedResponse response;
    response.set_watch(watch);
    const std::lock_guard lock(mutex_);
    if (!update.refusal.ok()) {
      *response.mutable_refusal() = ToProto(update.refusal);
      return stream_.Write(response);
    }
    return WritePages(update, [&](v1::WatchResponse& page) {
      *response.mutable_page() = std::move(page);
      return stream_.Write(response);
    });
  }

 private:
  FeedStream& stream_;
  std::mutex mutex_;
};

}  // namespace

// The handler waits in Read, which cancellation ends at once, so an idle feed needs no polling.
absl::Status ServeFeed(directory::Backend& backend, grpc::ServerContext& context,
                       FeedStream& stream,
                       absl::FunctionRef<absl::Status(const std::string& group)> check) {
  const std::unique_ptr<directory::Feed> feed = backend.OpenFeed();
  FeedWriter writer(stream);
  const std::jthread events([&] {
    for (auto event = feed->Next(); event.ok(); event = feed->Next()) {
      if (!writer.Write(event->watch, *event->update)) return;
    }
  });
  absl::flat_hash_set<uint64_t> watches;
  for (v1::FeedRequest request; stream.Read(&request);) {
    if (request.group().empty()) {
      watches.erase(request.watch());
      feed->Remove(request.watch());
      continue;
    }
    absl::Status refusal = check(request.group());
    if (refusal.ok() && watches.size() >= kMaxFeedWatches) {
      refusal = absl::ResourceExhaustedError(absl::StrCat(
          "this daemon watches ", kMaxFeedWatches, " groups, its limit; stop watching some"));
    }
    if (refusal.ok()) {
      watches.insert(request.watch());
      feed->Add(request.watch(), request.group());
    } else {
      writer.Write(request.watch(), {.refusal = refusal});
    }
  }
  feed->Cancel();
  context.TryCancel();  // The writer may be waiting for a daemon that no longer reads.
  return absl::CancelledError("the feed has ended");
}

}  // namespace rdmad::rpc
