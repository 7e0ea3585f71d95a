#pragma once

#include <span>
#include <string>

#include "rdmad/v1/fabric.pb.h"
#include "server/directory/census.h"
#include "server/fabric/measurements.h"

namespace rdmad::fabric {

// `absent` are the nodes that could not even be asked.
v1::FabricReport ReportMesh(const Measurements& measurements,
                            std::span<const directory::AbsentNode> absent);
// Call it last: it takes the room that the rest leaves in a gRPC message.
void AddNodePairs(const Measurements& measurements, v1::FabricReport& report);
// Its totals and paths are for the way out from the port `port` of `node`.
v1::FabricReport ReportPing(const Measurements& measurements, const std::string& node,
                            const std::string& port);

}  // namespace rdmad::fabric
