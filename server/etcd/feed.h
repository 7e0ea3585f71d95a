#pragma once

#include <memory>

#include "server/directory/backend.h"
#include "server/etcd/cluster.h"
#include "server/etcd/history.h"
#include "server/etcd/reader.h"
#include "server/etcd/record.h"

namespace rdmad::etcd {

// It keeps to the member that is current at its first Next, and breaks if that one fails. The
// arguments must outlive it.
std::unique_ptr<directory::Feed> NewFeed(Cluster& cluster, const Keys& keys, Reader& reader,
                                         History& history);

}  // namespace rdmad::etcd
