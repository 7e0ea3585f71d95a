// What a test of the fabric has found, before any judgement.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace rdmad::fabric {

// Path 0 leaves from UDP port 61440, above those that Linux hands out, and the others follow it.
constexpr uint32_t FlowLabelOfPath(size_t path) { return 0x3000 + path; }

struct MeasuredPort {
  std::string node;
  std::string name;
  std::string gid;
  std::string device_kind;
  bool hardware = false;
  std::string rail;
  uint32_t mtu = 0;
  std::string problem;  // Why it took no part.
};

struct MeasuredPath {
  uint16_t udp_source_port = 0;  // 0 if unknown.
  uint32_t lost_small = 0;
  uint32_t lost_full = 0;
  uint32_t small_rtt_ns = 0;  // 0 if unknown.
  uint32_t full_rtt_ns = 0;
};

// One direction between two ports.
struct MeasuredLink {
  uint32_t from = 0;
  uint32_t to = 0;
  uint32_t full_size = 0;
  std::vector<MeasuredPath> paths;
  bool overrun = false;  // The receiver may have dropped probes itself.
  std::string problem;   // Why the sender's device refused some.

  uint64_t lost() const {
    uint64_t sum = 0;
    for (const MeasuredPath& path : paths) sum += path.lost_small + path.lost_full;
    return sum;
  }
};

struct Measurements {
  uint32_t count = 0;  // Probes for each link, path and size.
  std::vector<MeasuredPort> ports;
  std::vector<MeasuredLink> links;
  std::map<std::string, std::string> absent;  // Why, by node.

  uint64_t sent(const MeasuredLink& link) const { return link.paths.size() * 2 * count; }
};

}  // namespace rdmad::fabric
