#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "server/directory/registration.h"
#include "server/directory/watches.h"

namespace rdmad::directory {

// Keeps one secret in the directory, as the blob of a member that no client can name. Every daemon
// adopts what is there. When the daemon that put it there goes, the others put it back.
class SharedSecret final : public Subscription {
 public:
  using Adopt = std::function<void(const std::string&)>;

  SharedSecret(Registration& registration, Watches& watches, std::string node, std::string proposal,
               Adopt adopt);

 private:
  void OnUpdate(const Update& update);
  void Publish(const std::stop_token& stop);

  Registration& registration_;
  const std::string node_;
  const Adopt adopt_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::string secret_;
  bool adopted_ = false;
  bool missing_ = false;
  std::unique_ptr<Subscription> subscription_;
  std::jthread publisher_;
};

}  // namespace rdmad::directory
