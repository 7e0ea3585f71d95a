#pragma once

#include "sdk/libfabric/object.h"

namespace rdmad::libfabric {

// The daemons that share a directory.
class Fabric final : public Object<Fabric, fid_fabric> {
 public:
  static int Open(fi_fabric_attr* attributes, fid_fabric** fabric, void* context);

 private:
  explicit Fabric(void* context);

  int TryWait(fid_t* objects, int count);
};

}  // namespace rdmad::libfabric
