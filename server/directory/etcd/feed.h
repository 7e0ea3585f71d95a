#pragma once

#include <memory>

#include "server/directory/backend.h"
#include "server/directory/etcd/cluster.h"
#include "server/directory/etcd/history.h"
#include "server/directory/etcd/reader.h"
#include "server/directory/etcd/record.h"

namespace rdmad::etcd {

// It keeps to the member that is current at its first Next, and breaks if that one fails. The
// arguments must outlive it.
std::unique_ptr<directory::Feed> NewFeed(Cluster& cluster, const Keys& keys, Reader& reader,
                                         History& history);

}  // namespace rdmad::etcd
