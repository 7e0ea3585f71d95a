// Turns send requests into packets and hands them to the kernel.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "dataplane/device/soft/icrc.h"
#include "dataplane/device/soft/sockets.h"
#include "dataplane/device/soft/wire.h"

namespace rdmad::device::soft {

struct SoftAddressHandle final : AddressHandle {
  SoftAddressHandle(const Route& route, const LocalAddress& local,
                    std::shared_ptr<const SendSocket> send_socket);

  uint16_t udp_source_port() const noexcept override { return flow.source_port; }

  const std::shared_ptr<const SendSocket> socket;
  const Flow flow;
  const SocketAddress address;
  const uint8_t traffic_class;
  const uint8_t hop_limit;
  // Cleared by any engine that finds that this path refuses segmentation offload.
  mutable std::atomic<bool> segments{true};
};

inline const SoftAddressHandle& DestinationOf(const SendRequest& request) {
  return *static_cast<const SoftAddressHandle*>(request.destination);
}

// One for each channel; only its engine calls it.
class Transmitter {
 public:
  struct Result {
    size_t count;  // Of the requests, from the front, that `error` applies to.
    int error;     // An errno. EAGAIN: the socket is full, and they should be tried again.
  };

  Transmitter(Counters& counters, uint16_t pkey) : counters_(counters), pkey_(pkey) {}

  // Sends as many of `requests` as one system call can carry, which is at least one.
  Result Send(std::span<const SendRequest> requests, uint32_t mtu, uint32_t source_qpn,
              uint32_t psn) noexcept;

 private:
  // What one UDP datagram can carry, on either family.
  static constexpr size_t kMaxTrainBytes = 65507;

  static size_t TrainLength(std::span<const SendRequest> requests, uint32_t mtu) noexcept;
  int SendTrain(std::span<const SendRequest> train, uint32_t source_qpn, uint32_t psn) noexcept;

  Counters& counters_;
  const uint16_t pkey_;
  IcrcCache icrcs_;
  alignas(64) std::array<uint8_t, kMaxTrainBytes> buffer_;
};

}  // namespace rdmad::device::soft
