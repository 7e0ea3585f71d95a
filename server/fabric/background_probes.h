#pragma once

#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "server/fabric/background_port.h"
#include "server/fabric/participant.h"

namespace rdmad::fabric {

// The answers of a round must fit in a port's receive ring.
inline constexpr uint32_t kMaxBackgroundPeers = 16;

// Probes the responders of a few other nodes from every port, all the time and at a low rate.
class BackgroundProbes {
 public:
  using Totals = std::map<std::string, probe::PingTotals>;  // By port.

  BackgroundProbes(Host host, OnProbeLoss on_loss) : host_(host), on_loss_(std::move(on_loss)) {}

  // Starts afresh with that many, or stops with 0. False if it has that many. One thread at a time.
  bool SetPeers(uint32_t peers);

  // Any thread.
  Totals totals() const;

 private:
  void Run(const std::stop_token& stop, uint32_t peers);
  void Publish(Totals totals);

  const Host host_;
  const OnProbeLoss on_loss_;
  uint32_t peers_ = 0;
  mutable std::mutex mutex_;
  Totals totals_;
  std::jthread thread_;  // Last, so that it ends first.
};

}  // namespace rdmad::fabric
