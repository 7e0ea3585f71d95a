// The two tests of the fabric. Safe from any thread. They ask `cancelled` a few times a second.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "rdmad/v1/fabric.pb.h"
#include "server/directory/directory.h"
#include "server/objects/resources.h"
#include "server/peer_rpc/peer_rpc.h"

namespace rdmad::fabric {

absl::StatusOr<v1::FabricReport> PingPaths(resources::Resources& resources,
                                           directory::Directory& directory,
                                           peer_rpc::PeerRpc& peers,
                                           const v1::PingPathsRequest& request,
                                           const std::function<bool()>& cancelled);

absl::StatusOr<v1::FabricReport> Mesh(resources::Resources& resources,
                                      directory::Directory& directory, peer_rpc::PeerRpc& peers,
                                      const v1::MeshRequest& request,
                                      const std::function<bool()>& cancelled);

}  // namespace rdmad::fabric
