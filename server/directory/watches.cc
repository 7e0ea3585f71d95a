#include "server/directory/watches.h"

#include <algorithm>
#include <utility>

#include "server/directory/backoff.h"

namespace rdmad::directory {
namespace {

using std::chrono::steady_clock;

std::optional<TimePoint> Earlier(std::optional<TimePoint> a, std::optional<TimePoint> b) {
  return a && b ? std::min(a, b) : std::max(a, b);
}

}  // namespace

Watches::Watches(Backend& backend, std::chrono::milliseconds lease, AwaitBackend await_backend)
    : backend_(backend),
      lease_(lease),
      await_backend_(std::move(await_backend)),
      feed_thread_([this](const std::stop_token& stop) { RunFeeds(stop); }),
      expiry_thread_([this](const std::stop_token& stop) { RunExpiry(stop); }) {}

std::unique_ptr<Subscription> Watches::Subscribe(const std::string& group, Watcher watcher) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = numbers_.try_emplace(group, next_number_++);
  const uint64_t number = entry->second;
  if (is_new) {
    watches_.emplace(number, Watch{group, GroupView(lease_)});
    if (feed_ != nullptr) feed_->Add(number, group);
  }
  Watch& watch = watches_.at(number);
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
    const absl::StatusOr<Feed::Event> event = feed.Next();
    lock.lock();
    if (!event.ok()) break;
    const auto found = watches_.find(event->watch);
    if (found == watches_.end()) continue;

    Watch& watch = found->second;
    if (const auto news = watch.view.Apply(event->update, steady_clock::now())) {
      watch.watchers.Publish(news);
    }
    if (const auto expiry = Earlier(next_expiry_, watch.view.deadline()); expiry != next_expiry_) {
      next_expiry_ = expiry;
      changed_.notify_all();
    }
  }
  feed_ = nullptr;
  for (auto& [number, watch] : watches_) watch.view.Disconnect();
}

void Watches::RunExpiry(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const std::optional<TimePoint> planned = next_expiry_;
    const auto moved = [&] { return next_expiry_ != planned; };
    if (planned ? changed_.wait_until(lock, stop, *planned, moved)
                : changed_.wait(lock, stop, moved)) {
      continue;
    }
    // Groups come back one after another; a little slack lets one pass serve them all.
    const TimePoint now = steady_clock::now();
    next_expiry_.reset();
    for (auto& [number, watch] : watches_) {
      if (const auto news = watch.view.Expire(now)) watch.watchers.Publish(news);
      next_expiry_ = Earlier(next_expiry_, watch.view.deadline());
    }
    if (next_expiry_) next_expiry_ = std::max<TimePoint>(*next_expiry_, now + lease_ / 20);
  }
}

}  // namespace rdmad::directory
