// Reads facts from the host, as the calling process sees it. Nothing is changed or sent.
#pragma once

#include <string>
#include <vector>

#include "common/doctor/facts.h"

namespace rdmad::doctor {

// All but the node, daemon, ports, engines and certificates, which the caller knows best.
Facts GatherHost();

// What sysfs says of a port.
Port DescribeVerbsPort(const std::string& device, uint32_t number);
// Also opens it for a moment, to learn its state or its obstacle.
Port TryVerbsPort(const std::string& device, uint32_t number);

std::vector<Engine> DescribeEngines(const std::vector<int>& cpus);

Certificate ReadCertificate(const std::string& folder);

}  // namespace rdmad::doctor
