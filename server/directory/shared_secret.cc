#include "server/directory/shared_secret.h"

#include <utility>

namespace rdmad::directory {
namespace {

constexpr std::chrono::seconds kFirstWait{2};
constexpr std::chrono::seconds kBetweenTries{1};

// It is there for its blob. Nothing is sent to its address.
Member SecretRecord(const std::string& node, const std::string& secret) {
  const Gid gid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return {"current", {.gid = gid, .qpn = kMaxQpn, .incarnation = 1}, secret, node};
}

}  // namespace

SharedSecret::SharedSecret(Registration& registration, Watches& watches, std::string node,
                           std::string proposal, Adopt adopt)
    : registration_(registration),
      node_(std::move(node)),
      adopt_(std::move(adopt)),
      secret_(std::move(proposal)),
      subscription_(
          watches.Subscribe(kSecretGroup, [this](const auto& update) { OnUpdate(*update); })),
      publisher_([this](const std::stop_token& stop) { Publish(stop); }) {
  if (!registration.health().ok()) return;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kFirstWait, [this] { return adopted_; });
}

void SharedSecret::OnUpdate(const Update& update) {
  const std::lock_guard lock(mutex_);
  missing_ |= update.snapshot;
  for (const Change& change : update.changes) {
    missing_ = change.kind == Change::Kind::kLeft;
    if (missing_) continue;
    adopt_(secret_ = change.member.blob);
    adopted_ = true;
  }
  changed_.notify_all();
}

void SharedSecret::Publish(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return missing_; }) && !stop.stop_requested()) {
    const Member member = SecretRecord(node_, secret_);
    lock.unlock();
    // While the directory is away, only the registration's own back-off tries to reach it.
    if (registration_.health().ok()) registration_.Join(kSecretGroup, {&member, 1});
    lock.lock();
    changed_.wait_for(lock, stop, kBetweenTries, [this] { return !missing_; });
  }
}

}  // namespace rdmad::directory
