#include "sdk/core/lineage.h"

#include <pthread.h>

#include <mutex>

namespace rdmad::core {
namespace {

std::mutex sockets_mutex;  // Held across fork(), so that the child finds the list whole.
PrivateSocket* first_socket = nullptr;

}  // namespace

Lineage::Lineage() {
  WatchForks();
  generation_ = forks.load();
}

void Lineage::WatchForks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { sockets_mutex.lock(); }, [] { sockets_mutex.unlock(); },
                     [] {
                       ++forks;
                       for (PrivateSocket* at = first_socket; at != nullptr; at = at->next_) {
                         at->socket_ = {};
                       }
                       sockets_mutex.unlock();
                     });
}

PrivateSocket::PrivateSocket(const std::function<os::Descriptor()>& make) {
  Lineage::WatchForks();
  const std::lock_guard lock(sockets_mutex);
  socket_ = make();
  next_ = std::exchange(first_socket, this);
}

PrivateSocket::~PrivateSocket() {
  const std::lock_guard lock(sockets_mutex);
  socket_ = {};
  PrivateSocket** link = &first_socket;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
}

}  // namespace rdmad::core
