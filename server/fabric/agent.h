#pragma once

#include <memory>

#include "server/endpoints/endpoints.h"
#include "server/peer_rpc/peer_rpc.h"

namespace rdmad::fabric {

// Takes part in the tests that any node starts, while the result lasts.
std::unique_ptr<directory::Subscription> ServeProbes(resources::Resources& resources,
                                                     endpoints::Endpoints& endpoints,
                                                     directory::Directory& directory,
                                                     peer_rpc::PeerRpc& peers);

}  // namespace rdmad::fabric
