#pragma once

#include "server/objects/direct_rings.h"
#include "server/objects/object_table.h"
#include "server/ports/port_monitor.h"
#include "server/rc/rc_connector.h"
#include "server/routing/router.h"

namespace rdmad::resources {

// Gathers the counters of all the other parts. Safe from any thread that may block.
class Statistics {
 public:
  Statistics(runtime::Threads& threads, const ObjectTable& table, const PortMonitor& ports,
             const AddressHandleCache& cache, const RcConnector& connector,
             DirectRings& direct_rings)
      : threads_(threads),
        table_(table),
        ports_(ports),
        cache_(cache),
        connector_(connector),
        direct_rings_(direct_rings) {}

  Report Status();
  // Those that the caller may see, oldest first, from after the handle `after`.
  std::vector<EndpointLoad> SampleEndpoints(const Caller& caller, uint64_t after = 0,
                                            size_t limit = SIZE_MAX);

 private:
  runtime::Threads& threads_;
  const ObjectTable& table_;
  const PortMonitor& ports_;
  const AddressHandleCache& cache_;
  const RcConnector& connector_;
  DirectRings& direct_rings_;
};

}  // namespace rdmad::resources
