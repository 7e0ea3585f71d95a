#include "server/directory/queued_feed.h"

#include <gmock/gmock.h>

namespace rdmad::directory {
namespace {

// The sizes of the updates in which a feed, one of `feeds`, gives that many single changes.
std::vector<size_t> UpdateSizes(size_t feeds, size_t changes) {
  std::atomic<size_t> open_feeds = feeds - 1;
  Watcher push;
  QueuedFeed feed(
      [&](const std::string& /*group*/, Watcher watcher) {
        push = std::move(watcher);
        return std::make_unique<Subscription>();
      },
      &open_feeds);
  feed.Add(1, "group");
  push(std::make_shared<const Update>(Update{.snapshot = true}));
  for (size_t i = 1; i <= changes; ++i) {
    push(std::make_shared<const Update>(
        Update{.changes = {{Change::Kind::kJoined, {std::to_string(i)}}}, .cursor = {1, i}}));
  }
  std::vector<size_t> sizes;
  size_t seen = 0;
  for (auto event = feed.Next(); event.ok(); event = feed.NextWithin({})) {
    for (const Change& change : event->update->changes) {
      EXPECT_EQ(change.member.name, std::to_string(++seen));
    }
    EXPECT_EQ(event->update->cursor.revision, seen);
    sizes.push_back(event->update->changes.size());
  }
  return sizes;
}

TEST(QueuedFeed, MergesChangesOnlyInACrowd) {
  EXPECT_THAT(UpdateSizes(QueuedFeed::kCrowd, 3), testing::ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(UpdateSizes(QueuedFeed::kCrowd + 1, 2003), testing::ElementsAre(0, 1000, 1000, 3));
}

}  // namespace
}  // namespace rdmad::directory
