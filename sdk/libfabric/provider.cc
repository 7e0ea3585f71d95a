// What libfabric finds when it loads librdmad-fi.so.
#include "sdk/libfabric/provider.h"

#include "sdk/libfabric/fabric.h"
#include "sdk/libfabric/info.h"

namespace rdmad::libfabric {

fi_provider provider{.version = FI_VERSION(RDMAD_MAJOR, RDMAD_MINOR),
                     .name = kName,
                     .getinfo = GetInfo,
                     .fabric = Fabric::Open};

}  // namespace rdmad::libfabric

extern "C" fi_provider* fi_prov_ini() {
  // libfabric passes over a provider that is older than its caller. We refuse the capabilities and
  // flags that we do not know, so any release will do.
  rdmad::libfabric::provider.fi_version = fi_version();
  return &rdmad::libfabric::provider;
}
