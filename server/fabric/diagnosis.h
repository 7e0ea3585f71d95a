#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/fabric/measurements.h"

namespace rdmad::fabric {

// The fields are those of rdmad.v1.FabricReport.Fault.
struct Fault {
  std::string kind;
  std::string node;
  std::string port;
  std::string direction;
  std::string peer;
  std::string peer_port;
  std::vector<uint32_t> udp_source_ports;
  std::vector<uint32_t> flow_labels;
  uint32_t size = 0;
  uint64_t sent = 0;
  uint64_t lost = 0;
  std::string summary;
  std::string remedy;
};

// Nodes and ports that took no part, and the causes of all losses.
std::vector<Fault> Diagnose(const Measurements& measurements);

// Ports whose MTU is below the usual one of their rail and kind of device. They lose nothing.
std::vector<Fault> FindSmallMtus(const Measurements& measurements);

}  // namespace rdmad::fabric
