// What ping and bench share: finding a node's responder, and sending it probes.
#pragma once

#include <optional>
#include <string>

#include "cli/context.h"
#include "common/address/address.h"
#include "dataplane/probe/generator.h"
#include "dataplane/probe/limits.h"

namespace rdmad::cli {

inline constexpr uint32_t kDefaultProbeSize = 64;
inline constexpr char kNodeHelp[] = "A daemon's name, as `rdmactl group show nodes` lists it";
inline constexpr char kSourcePortHelp[] =
    "The port to send from (default: the one that pairs best)";

struct Target {
  std::string node;
  bool messages = false;
  v1::Address address;  // Of its responder.
  v1::Path path;

  uint32_t max_size() const {
    return probe::MaxSize(messages, path.device_kind(), path.address().mtu(), address.mtu());
  }
};

// A remote daemon's engine makes the traffic, which takes no session.
absl::StatusOr<Client> ConnectToProbe(const Context& context);
// Unless `use_messages` says, it uses datagrams where both ports have UD.
absl::StatusOr<Target> FindTarget(const Client& client, const std::string& node,
                                  const std::string& device, std::optional<bool> use_messages);
// Datagrams go straight to `responder`, whether or not the directory knows its daemon.
absl::StatusOr<Target> FindTarget(const Client& client, const std::string& label,
                                  const std::string& device, const Address& responder);
absl::Status CheckSize(const Target& target, uint64_t size);

// With `hold_both_ends` this process answers too; otherwise the target's engine does. A signal ends
// the run early.
absl::StatusOr<probe::Result> RunFromClient(const Client& client, const Target& target,
                                            probe::Plan plan, bool hold_both_ends);

absl::Status NoAnswer(const Target& target);
Record Describe(const Target& target, uint32_t size, const v1::BenchmarkResult& result);
void AddRoundTrips(Record& record, const v1::BenchmarkResult& result);

}  // namespace rdmad::cli
