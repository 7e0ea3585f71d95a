#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "rdmad/rdmad.h"

namespace rdmad::sdk {

// What ReceiveInPlace has last given to each thread. A thread may never come back, so once there
// are several, nothing that they hold takes up room that senders wait for.
class MessageViews {
 public:
  // Before every receive.
  void EndOwn(rdmad_endpoint* endpoint) {
    const std::thread::id self = std::this_thread::get_id();
    if (holds_nothing_.load(std::memory_order_relaxed) == self) return;
    holds_nothing_ = self;
    const std::lock_guard lock(mutex_);
    const auto [own, is_new] = views_.try_emplace(self);
    if (own->second.large.token != 0) rdmad_message_release(endpoint, &own->second.large);
    if (!is_new || views_.size() != 2) return;
    for (const auto& [thread, view] : views_) Keep(endpoint, view);
  }

  std::string_view Hold(rdmad_endpoint* endpoint, rdmad_message& message) {
    constexpr size_t kMostCopied = 4096;
    const std::string_view data(static_cast<const char*>(message.data), message.size);
    const std::lock_guard lock(mutex_);
    View& view = views_[std::this_thread::get_id()];
    if (data.size() <= kMostCopied) {
      view.small = data;
      rdmad_message_release(endpoint, &message);
      return view.small;
    }
    view.large = message;
    holds_nothing_ = std::thread::id();
    if (views_.size() > 1) Keep(endpoint, view);
    return data;
  }

 private:
  struct View {
    std::string small;
    rdmad_message large{};
  };

  static void Keep(rdmad_endpoint* endpoint, const View& view) {
    if (view.large.token != 0) rdmad_message_keep(endpoint, &view.large);
  }

  std::atomic<std::thread::id> holds_nothing_;  // One known thread, which then needs no lock.
  std::mutex mutex_;
  std::map<std::thread::id, View> views_;
};

}  // namespace rdmad::sdk
