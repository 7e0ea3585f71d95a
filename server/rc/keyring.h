#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "dataplane/transport/types.h"

namespace rdmad::resources {

// The cluster's secret, which proves that a stream or an RC link is opened by a daemon. It starts
// with one of its own. Safe from any thread; an engine calls it for each Open, and no message.
class Keyring final : public transport::Secrets {
 public:
  static std::string NewSecret();

  // A few earlier ones stay, for daemons that the directory has yet to tell.
  void Adopt(const std::string& secret);

  void Carry(Archive& archive) {
    const std::lock_guard lock(mutex_);
    archive(secrets_, adopted_);
  }

  uint64_t Random() override;
  uint64_t Prove(std::span<const std::byte> bytes, uint32_t attempt) override;
  bool Verify(std::span<const std::byte> bytes, uint64_t proof) override;

 private:
  std::mutex mutex_;
  std::deque<std::string> secrets_{NewSecret()};  // The newest first.
  bool adopted_ = false;
};

// For transport::GroupTags. Nobody can find a second text with the same tag.
uint64_t TagOf(const std::string& text);

}  // namespace rdmad::resources
