#pragma once

#include <mutex>

#include "server/ports/ports.h"
#include "server/runtime/threads.h"

namespace rdmad::resources {

// Gives ports to the engines and follows their changes, which may mean opening a device again. Safe
// from any thread that may block.
class PortMonitor {
 public:
  struct Listener {
    // These two run on the control thread.
    std::function<void(const Port&, RouteFilter stale)> routes_changed;
    std::function<void(const Port&)> addresses_changed;
    // This runs on the caller's, whenever a port may have become usable.
    std::function<void()> refreshed;
  };

  PortMonitor(runtime::Threads& threads, Ports& ports, Listener listener)
      : threads_(threads), ports_(ports), listener_(std::move(listener)) {}

  // If `netdev` is set, only that interface's GIDs are used. The port seems to have only
  // the GIDs that pass `filter`, if there is one.
  absl::Status AddPort(std::unique_ptr<device::Device> device, const std::string& netdev = "",
                       const std::string& rail = "", GidFilter filter = nullptr);
  // As in Ports.
  void SetMissing(std::vector<PortReport> missing);
  // True if one has changed lately, and so may well again.
  bool RefreshPorts();
  // As in Device, for each port.
  void TakeOver();
  std::vector<PortReport> ListPorts();
  absl::StatusOr<Path> SelectPath(const std::string& device, std::span<const PortAddress> peer,
                                  const RouteOptions& options);
  // The name of the usable port that pairs best with `peers`, which is called only if there are
  // several; otherwise empty.
  std::string ChoosePort(const std::function<std::vector<std::vector<PortAddress>>()>& peers);

  uint64_t reopenings() const { return reopenings_; }

 private:
  bool RefreshPort(Port& port);  // False if it must be tried again.
  // These two are for the control thread. Only a port's first publication can fail.
  void PublishPort(const Port& port, std::vector<absl::Status>* results);
  void UpdatePort(Port& port, const absl::StatusOr<device::PortState>& reading, bool reopened);

  runtime::Threads& threads_;
  Ports& ports_;
  const Listener listener_;
  std::mutex refreshing_;
  std::atomic<uint64_t> reopenings_ = 0;
};

}  // namespace rdmad::resources
