#pragma once

#include <string>

#include "rdmad/v1/fabric.pb.h"
#include "server/fabric/measurements.h"

namespace rdmad::fabric {

v1::FabricReport ReportMesh(const Measurements& measurements);
// Its totals and paths are for the way out from the port `port` of `node`.
v1::FabricReport ReportPing(const Measurements& measurements, const std::string& node,
                            const std::string& port);

}  // namespace rdmad::fabric
