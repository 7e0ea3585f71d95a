#pragma once

#include "server/objects/object_table.h"
#include "server/rc/rc_domains.h"

namespace rdmad::resources {

// Makes protection domains and memory regions. Safe from any thread that may block.
class Memory {
 public:
  Memory(runtime::Threads& threads, ObjectTable& table, Ports& ports, RcDomains& rc_domains)
      : threads_(threads), table_(table), ports_(ports), rc_domains_(rc_domains) {}

  // With `for_messages`, its regions need no second registration for the port's RC links.
  absl::StatusOr<DomainInfo> CreateDomain(const Caller& caller, const std::string& name,
                                          const std::string& device, bool for_messages = false,
                                          uint64_t inherited_handle = 0);
  absl::StatusOr<RegionInfo> CreateRegion(const Caller& caller, const std::string& name,
                                          const Ref& domain, uint64_t size);
  // The same with a client's own memfd, which is untrusted.
  absl::StatusOr<RegionInfo> AdoptRegion(const Caller& caller, const Ref& domain,
                                         os::Descriptor file);

  absl::StatusOr<RegionInfo> InheritRegion(const Caller& caller, const std::string& name,
                                           const Ref& domain, Heritage& heritage);

  // As in engine::Events.
  void RcKeyWanted(uint64_t region, size_t port);

 private:
  // It makes the memory, unless that is given.
  absl::StatusOr<RegionInfo> AddRegion(const Caller& caller, const std::string& name,
                                       const Ref& domain, uint64_t size,
                                       std::optional<os::SharedMemory> shared,
                                       uint64_t inherited_handle = 0);
  absl::StatusOr<engine::RcKey> RegisterForRc(const Port& port,
                                              const std::shared_ptr<os::SharedMemory>& memory);

  runtime::Threads& threads_;
  ObjectTable& table_;
  Ports& ports_;
  RcDomains& rc_domains_;
};

}  // namespace rdmad::resources
