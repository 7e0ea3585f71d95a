#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "dataplane/device/soft/channel.h"
#include "dataplane/device/soft/rc_dialler.h"

namespace rdmad::device::soft {

// Keeps a soft device's sockets on the addresses that its port has now. Thread-safe.
class Bindings {
 public:
  // `dialler` may be null.
  Bindings(ChannelGroup& group, RcDialler* dialler) : group_(group), dialler_(dialler) {}

  // Drops from the table the addresses that it cannot bind, as when another device has them. It
  // fails if the first is such an address.
  absl::Status Follow(GidTable& table);

  // Whether the TCP port was free at each address.
  bool listens();
  // As in Device.
  void TakeOver();

  absl::StatusOr<std::unique_ptr<AddressHandle>> CreateAddressHandle(const Route& route);

 private:
  struct Binding {
    LocalAddress local;
    ReceiveSockets receivers;  // By engine.
    std::unique_ptr<SendSocketPool> senders;
    bool listens = false;
  };

  absl::StatusOr<Binding> Bind(const LocalAddress& local);

  ChannelGroup& group_;
  RcDialler* const dialler_;
  std::mutex mutex_;
  std::vector<Binding> bindings_;
};

}  // namespace rdmad::device::soft
