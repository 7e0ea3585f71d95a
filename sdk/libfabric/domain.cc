#include "sdk/libfabric/domain.h"

#include "sdk/libfabric/endpoint.h"
#include "sdk/libfabric/info.h"
#include "sdk/libfabric/memory_region.h"

namespace rdmad::libfabric {

int Domain::Open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  if (info == nullptr || info->domain_attr == nullptr || CheckHints(*info) != 0)
    return Fail(FI_EINVAL, "that is not rdmad's fi_info; give the one from fi_getinfo");
  *domain =
      new Domain(Fabric::Of(fabric), info->domain_attr->threading != FI_THREAD_DOMAIN, context);
  return 0;
}

Domain::Domain(Fabric& fabric, bool thread_safe, void* context)
    : Object(FI_CLASS_DOMAIN, context), fabric_(fabric), thread_safe_(thread_safe) {
  static fi_ops_domain operations{.size = sizeof(fi_ops_domain),
                                  .av_open = AddressVector::Open,
                                  .cq_open = CompletionQueue::Open,
                                  .endpoint = Endpoint::Open,
                                  .scalable_ep = kUnsupported,
                                  .cntr_open = Counter::Open,
                                  .poll_open = kUnsupported,
                                  .stx_ctx = kUnsupported,
                                  .srx_ctx = kUnsupported,
                                  .query_atomic = kUnsupported,
                                  .query_collective = kUnsupported,
                                  .endpoint2 = kUnsupported};
  ops = &operations;
  mr = MemoryRegion::DomainOperations();
}

}  // namespace rdmad::libfabric
