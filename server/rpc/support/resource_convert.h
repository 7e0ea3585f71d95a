// Between the daemon's own types and those of resources.proto.
#pragma once

#include "rdmad/v1/resources.pb.h"
#include "server/objects/types.h"

namespace rdmad::rpc {

resources::Ref FromProto(const v1::ObjectRef& ref);

v1::ProtectionDomain ToProto(const resources::DomainInfo& info);
v1::MemoryRegion ToProto(const resources::RegionInfo& info);
v1::CompletionQueue ToProto(const resources::CompletionQueueInfo& info);
v1::QueuePair ToProto(const resources::QueuePairInfo& info);
v1::AddressHandle ToProto(const resources::AddressHandleInfo& info);
v1::AddressVector ToProto(const resources::VectorInfo& info);
v1::Entry ToProto(const resources::EntryInfo& info);

}  // namespace rdmad::rpc
