#include "server/directory/queued_feed.h"

#include <gmock/gmock.h>

namespace rdmad::directory {
namespace {

// The sizes of the updates in which a feed gives that many single changes.
std::vector<size_t> UpdateSizes(bool merge, size_t changes) {
  Watcher push;
  QueuedFeed feed([&](const std::string& /*group*/, Watcher watcher) {
    push = std::move(watcher);
    return std::make_unique<Subscription>();
  });
  feed.Add(1, "group");
  push(std::make_shared<const Update>(Update{.snapshot = true}));
  for (size_t i = 1; i <= changes; ++i) {
    push(std::make_shared<const Update>(
        Update{.changes = {{Change::Kind::kJoined, {std::to_string(i)}}}, .cursor = {1, i}}));
  }
  std::vector<size_t> sizes;
  size_t seen = 0;
  while (const auto event = feed.TryNext(merge)) {
    for (const Change& change : event->update->changes) {
      EXPECT_EQ(change.member.name, std::to_string(++seen));
    }
    EXPECT_EQ(event->update->cursor.revision, seen);
    sizes.push_back(event->update->changes.size());
  }
  return sizes;
}

TEST(QueuedFeed, MergesChangesOnlyIfAsked) {
  EXPECT_THAT(UpdateSizes(false, 3), testing::ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(UpdateSizes(true, 2003), testing::ElementsAre(0, 1000, 1000, 3));
}

}  // namespace
}  // namespace rdmad::directory
