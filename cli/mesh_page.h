#pragma once

#include <string>

#include "absl/time/time.h"
#include "rdmad/v1/fabric.pb.h"

namespace rdmad::cli {

// One HTML file, which has no script and loads nothing. `summary` says what was probed. The
// report's text is untrusted.
std::string MeshPage(const v1::FabricReport& report, const std::string& summary, absl::Time when);

}  // namespace rdmad::cli
