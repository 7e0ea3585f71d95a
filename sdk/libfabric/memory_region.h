#pragma once

#include "sdk/libfabric/domain.h"
#include "sdk/libfabric/errors.h"

namespace rdmad::libfabric {

// Any memory can be sent and received, so registering it does nothing. Programs may do so all the
// same.
class MemoryRegion final : public Object<MemoryRegion, fid_mr> {
 public:
  static fi_ops_mr* DomainOperations() {
    static fi_ops_mr operations{
        .size = sizeof(fi_ops_mr),
        .reg = [](fid_t domain, const void*, size_t, uint64_t, uint64_t, uint64_t key,
                  uint64_t flags, fid_mr** region,
                  void* context) { return Open(domain, key, flags, region, context); },
        .regv = [](fid_t domain, const iovec*, size_t, uint64_t, uint64_t, uint64_t key,
                   uint64_t flags, fid_mr** region,
                   void* context) { return Open(domain, key, flags, region, context); },
        .regattr =
            [](fid_t domain, const fi_mr_attr* wanted, uint64_t flags, fid_mr** region) {
              return Open(domain, wanted->requested_key, flags, region, wanted->context);
            }};
    return &operations;
  }

 private:
  static int Open(fid_t domain, uint64_t key, uint64_t flags, fid_mr** region, void* context) {
    if (flags != 0) return Fail(FI_EBADFLAGS, "only host memory can be registered; give no flags");
    *region = new MemoryRegion(Domain::Of(domain), context);
    (*region)->key = key;
    return 0;
  }

  MemoryRegion(Domain& domain, void* context) : Object(FI_CLASS_MR, context), domain_(domain) {}

  const Domain::Use domain_;
};

}  // namespace rdmad::libfabric
