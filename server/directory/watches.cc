#include "server/directory/watches.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/directory/backoff.h"
#include "server/directory/loopback.h"

namespace rdmad::directory {

using std::chrono::steady_clock;

Watches::Watches(Backend& backend, std::chrono::milliseconds lease, uint64_t host,
                 AwaitBackend await_backend)
    : backend_(backend),
      lease_(lease),
      host_(host),
      await_backend_(std::move(await_backend)),
      feed_thread_([this](const std::stop_token& stop) { RunFeeds(stop); }) {}

std::unique_ptr<Subscription> Watches::Subscribe(const std::string& group, Watcher watcher,
                                                 const Viewer* viewer) {
  const std::lock_guard lock(mutex_);
  // The daemon's own few groups sort last.
  const size_t own =
      std::distance(numbers_.lower_bound(std::string(1, kHiddenPrefix)), numbers_.end());
  if (numbers_.size() - own >= kMaxWatchedGroups && !numbers_.contains(group) &&
      !group.starts_with(kHiddenPrefix)) {
    watcher(std::make_shared<const Update>(
        Update{.snapshot = true,
               .refusal = absl::ResourceExhaustedError(
                   absl::StrCat("this daemon watches ", kMaxWatchedGroups,
                                " groups, its limit; close some watches, vectors or endpoints"))}));
    return std::make_unique<Subscription>();
  }
  const auto [entry, is_new] = numbers_.try_emplace(group, next_number_++);
  const uint64_t number = entry->second;
  if (is_new) {
    watches_.emplace(number, Watch{group, GroupView(lease_)});
    if (feed_ != nullptr) feed_->Add(number, group);
  }
  Watch& watch = watches_.at(number);
  if (viewer != nullptr) {
    watcher = [viewer = *viewer, &view = watch.view,
               inner = std::move(watcher)](const auto& update) {
      if (const auto shown = ShowUpdate(viewer, view, update)) inner(shown);
    };
  }
  if (watch.refusal != nullptr) watcher(watch.refusal);
  const uint64_t id = watch.watchers.Add(std::move(watcher));
  if (watch.view.has_snapshot()) {
    watch.watchers.SendSnapshot(id, [&] { return watch.view.Snapshot(); });
  }
  return std::make_unique<ScopedSubscription>([this, number, id] { Unsubscribe(number, id); });
}

void Watches::Unsubscribe(uint64_t number, uint64_t watcher) {
  const std::lock_guard lock(mutex_);
  Watch& watch = watches_.at(number);
  watch.watchers.Remove(watcher);
  if (!watch.watchers.empty()) return;
  if (feed_ != nullptr) feed_->Remove(number);
  numbers_.erase(watch.group);
  watches_.erase(number);
}

void Watches::RunFeeds(const std::stop_token& stop) {
  Backoff backoff(lease_);
  while (!stop.stop_requested()) {
    const TimePoint opened = steady_clock::now();
    {
      const std::unique_ptr<Feed> feed = backend_.OpenFeed();
      const std::stop_callback cancel(stop, [&] { feed->Cancel(); });
      ReadUntilBroken(*feed);
    }
    if (steady_clock::now() - opened > lease_) backoff.Reset();
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, stop, backoff.Next(), [] { return false; });
    }
    if (!stop.stop_requested()) await_backend_(stop);
  }
}

void Watches::ReadUntilBroken(Feed& feed) {
  std::unique_lock lock(mutex_);
  feed_ = &feed;
  for (const auto& [number, watch] : watches_) feed.Add(number, watch.group);
  while (true) {
    lock.unlock();
    absl::StatusOr<Feed::Event> event = feed.Next();
    if (event.ok()) event->update = WithholdLoopback(std::move(event->update), host_);
    lock.lock();
    if (!event.ok()) break;
    const auto found = watches_.find(event->watch);
    if (found != watches_.end()) Apply(found->second, event->update);
  }
  feed_ = nullptr;
  for (auto& [number, watch] : watches_) watch.view.Disconnect();
}

void Watches::Apply(Watch& watch, const std::shared_ptr<const Update>& update) {
  if (update->message) return watch.watchers.Publish(update);
  watch.refusal = update->refusal.ok() ? nullptr : update;
  if (watch.refusal != nullptr) {
    watch.view = GroupView(lease_);
    return watch.watchers.Publish(update);
  }
  if (const auto news = watch.view.Apply(update, steady_clock::now())) watch.watchers.Publish(news);
  if (const auto due = watch.view.deadline()) expiry_.RunWithin(*due - steady_clock::now());
}

void Watches::Expire() {
  const std::lock_guard lock(mutex_);
  const TimePoint now = steady_clock::now();
  for (auto& [number, watch] : watches_) {
    if (const auto news = watch.view.Expire(now)) watch.watchers.Publish(news);
    // Groups come back one after another; a little slack lets one pass serve them all.
    if (const auto due = watch.view.deadline())
      expiry_.RunWithin(std::max<steady_clock::duration>(*due - now, lease_ / 20));
  }
}

}  // namespace rdmad::directory
