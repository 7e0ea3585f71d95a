#include "common/os/bound_sockets.h"

#include <sys/stat.h>

#include <mutex>

namespace rdmad::os {
namespace {

struct SocketRegistry {
  std::mutex mutex;
  // The inode tells whether the descriptor is still that socket.
  std::map<std::string, std::pair<int, ino_t>> noted;
  BoundSockets inherited;
};

SocketRegistry& TheSocketRegistry() {
  static auto& registry = *new SocketRegistry;
  return registry;
}

ino_t InodeOfSocket(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

void NoteBoundSocket(const std::string& name, const Descriptor& socket) {
  SocketRegistry& registry = TheSocketRegistry();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.noted, [](const auto& each) {
    return InodeOfSocket(each.second.first) != each.second.second;
  });
  registry.noted[name] = {socket.get(), InodeOfSocket(socket.get())};
}

BoundSockets CopyBoundSockets() {
  SocketRegistry& registry = TheSocketRegistry();
  const std::lock_guard lock(registry.mutex);
  BoundSockets copies;
  for (const auto& [name, socket] : registry.noted) {
    Descriptor copy = Descriptor::Copy(socket.first);
    if (InodeOfSocket(copy.get()) == socket.second) copies[name] = std::move(copy);
  }
  return copies;
}

void InheritBoundSockets(BoundSockets sockets) {
  SocketRegistry& registry = TheSocketRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.inherited = std::move(sockets);
}

bool HasInheritedSocket(const std::string& name) {
  SocketRegistry& registry = TheSocketRegistry();
  const std::lock_guard lock(registry.mutex);
  return registry.inherited.contains(name);
}

Descriptor TakeInheritedSocket(const std::string& name) {
  SocketRegistry& registry = TheSocketRegistry();
  std::unique_lock lock(registry.mutex);
  auto taken = registry.inherited.extract(name);
  lock.unlock();
  if (!taken) return {};
  NoteBoundSocket(name, taken.mapped());
  return std::move(taken.mapped());
}

}  // namespace rdmad::os
