#include "sdk/libfabric/fabric.h"

#include "sdk/libfabric/completion_queue.h"
#include "sdk/libfabric/counter.h"
#include "sdk/libfabric/event_queue.h"
#include "sdk/libfabric/provider.h"

namespace rdmad::libfabric {

int Fabric::Open(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
  if (strcasecmp(attributes->name, kName) != 0) return -FI_ENODATA;
  *fabric = new Fabric(context);
  return 0;
}

Fabric::Fabric(void* context) : Object(FI_CLASS_FABRIC, context) {
  static fi_ops_fabric operations{.size = sizeof(fi_ops_fabric),
                                  .domain = Domain::Open,
                                  .passive_ep = kUnsupported,
                                  .eq_open = EventQueue::Open,
                                  .wait_open = kUnsupported,
                                  .trywait = kSlot<&Fabric::TryWait>,
                                  .domain2 = kUnsupported};
  ops = &operations;
}

int Fabric::TryWait(fid_t* objects, int count) {
  for (fid_t object : std::span(objects, count)) {
    const int result = object->fclass == FI_CLASS_CQ     ? CompletionQueue::Of(object).TryWait()
                       : object->fclass == FI_CLASS_CNTR ? Counter::Of(object).TryWait()
                       : object->fclass == FI_CLASS_EQ   ? 0
                                                         : -FI_EINVAL;
    if (result != 0) return result;
  }
  return 0;
}

}  // namespace rdmad::libfabric
