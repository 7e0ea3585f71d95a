#pragma once

#include <functional>
#include <string>

namespace rdmad::tls {

// gRPC says neither whose handshake failed nor why. While one of these lives, a handshake that this
// thread begins tells `refused` if it turns the peer's certificate down: later, on any thread. It
// only observes. A gRPC that begins its handshakes on another thread tells it nothing.
class RefusalWatch {
 public:
  using Refused = std::function<void(const std::string& cause)>;

  explicit RefusalWatch(Refused refused);
  RefusalWatch(const RefusalWatch&) = delete;
  RefusalWatch& operator=(const RefusalWatch&) = delete;
  ~RefusalWatch();

 private:
  const Refused refused_;
};

}  // namespace rdmad::tls
