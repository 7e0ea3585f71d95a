#pragma once

#include "cli/html.h"
#include "cli/mesh_grid.h"

namespace rdmad::cli {

// The rules of the classes that the maps use.
extern const char kHeatMapStyle[];

// Loss and round trip, from each node to each. With many nodes a cell stands for a block of them
// and shows its worst pair, and a tile for each node follows.
Html HeatMaps(const MeshGrid& grid, double median_rtt_us);

}  // namespace rdmad::cli
