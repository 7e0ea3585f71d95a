#include "server/objects/memory.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"

namespace rdmad::resources {
namespace {

constexpr uint64_t kMaxRegionBytes = uint64_t{64} << 30;

}  // namespace

absl::StatusOr<DomainInfo> Memory::CreateDomain(const Caller& caller, const std::string& name,
                                                const std::string& device, bool for_messages,
                                                uint64_t inherited_handle) {
  auto domain = std::make_unique<Domain>();
  domain->info.handle = inherited_handle;
  RDMAD_ASSIGN_OR_RETURN(domain->port, threads_.Call([&]() -> absl::StatusOr<Port*> {
    RDMAD_RETURN_IF_ERROR(table_.CheckNew(caller.owner, Domain::kKind, name));
    return for_messages && device.empty() ? ports_.Fastest() : ports_.Find(device);
  }));
  domain->for_rc = for_messages;  // Also with no RC, since EFA has few domains.
  if (domain->for_rc) {
    RDMAD_ASSIGN_OR_RETURN(domain->device, rc_domains_.Of(*domain->port));
  } else {
    RDMAD_ASSIGN_OR_RETURN(auto made, domain->port->device->CreateProtectionDomain());
    domain->device = threads_.reaper.Adopt(std::move(made));
  }
  domain->info.device = domain->port->info;
  domain->info.rail = domain->port->rail;
  return threads_.Call([&]() -> absl::StatusOr<DomainInfo> {
    RDMAD_ASSIGN_OR_RETURN(const Domain* added, table_.Add(caller.owner, name, std::move(domain)));
    return added->info;
  });
}

absl::StatusOr<RegionInfo> Memory::CreateRegion(const Caller& caller, const std::string& name,
                                                const Ref& domain, uint64_t size) {
  if (size == 0 || size > kMaxRegionBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a memory region cannot have a size of ", size,
                                                   " bytes; choose from 1 byte to 64 GiB"));
  }
  return AddRegion(caller, name, domain, size, std::nullopt);
}

absl::StatusOr<RegionInfo> Memory::AdoptRegion(const Caller& caller, const Ref& domain,
                                               os::Descriptor file) {
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory shared,
                         os::SharedMemory::Adopt(std::move(file), kMaxRegionBytes));
  const uint64_t size = shared.mapping.bytes().size();
  return AddRegion(caller, "", domain, size, std::move(shared));
}

absl::StatusOr<RegionInfo> Memory::InheritRegion(const Caller& caller, const std::string& name,
                                                 const Ref& domain, Heritage& heritage) {
  const uint64_t size = heritage.memory->mapping.bytes().size();
  return AddRegion(caller, name, domain, size, std::move(heritage.memory), heritage.handle);
}

absl::StatusOr<RegionInfo> Memory::AddRegion(const Caller& caller, const std::string& name,
                                             const Ref& domain, uint64_t size,
                                             std::optional<os::SharedMemory> shared,
                                             uint64_t inherited_handle) {
  auto region = std::make_unique<Region>();
  region->info.handle = inherited_handle;
  Ref pinned;  // The name could mean another domain by the time that we commit.
  std::shared_ptr<device::ProtectionDomain> device;
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(table_.CheckNew(caller.owner, Region::kKind, name));
    RDMAD_ASSIGN_OR_RETURN(const Domain* parent, table_.FindOwn<Domain>(caller, domain));
    pinned.handle = parent->info.handle;
    device = parent->device;
    region->charge = table_.NewCharge(caller.owner);
    return region->charge.Add(access::Quota::kPinnedBytes, size);
  }));

  threads_.reaper.Wait();  // Regions that were just deleted count against memlock until then.
  if (!shared) {
    RDMAD_ASSIGN_OR_RETURN(shared, os::SharedMemory::Create("rdmad-region", size));
  }
  region->memory = threads_.reaper.Adopt(std::make_unique<os::SharedMemory>(*std::move(shared)));
  const std::span<std::byte> bytes = region->memory->mapping.bytes();
  RDMAD_ASSIGN_OR_RETURN(auto made, device->Register(bytes));
  const uint32_t key = made->key();
  const std::shared_ptr<void> registration =
      threads_.reaper.Adopt(std::move(made), device, region->memory);

  return threads_.Call([&]() -> absl::StatusOr<RegionInfo> {
    RDMAD_ASSIGN_OR_RETURN(Domain * parent, table_.FindOwn<Domain>(caller, pinned));
    region->parts = {parent};
    region->info.domain = parent->info.name;
    region->info.size = size;
    RDMAD_ASSIGN_OR_RETURN(Region * added, table_.Add(caller.owner, name, std::move(region)));
    const uint64_t handle = added->info.handle;
    threads_.engines.PostToAll([=, domain = pinned.handle, for_rc = parent->for_rc,
                                port = parent->port->index](engine::Loop& loop) {
      loop.AddRegion({handle, domain, bytes, key, registration});
      if (for_rc) loop.SetRcKey(handle, port, {key, registration});
    });
    added->release = [this, handle] {
      threads_.engines.PostToAll([handle](engine::Loop& loop) { loop.RemoveRegion(handle); });
    };
    return added->info;
  });
}

// Only a domain made by hand, or a further port, needs this. It counts against memlock again.
void Memory::RcKeyWanted(uint64_t handle, size_t port_index) {
  threads_.control.Post([this, handle, port_index] {
    auto* region = table_.At<Region>(handle);
    if (region == nullptr || !region->rc_ports.insert(port_index).second) return;
    if (const absl::Status room =
            region->charge.Add(access::Quota::kPinnedBytes, region->info.size);
        !room.ok()) {
      return spdlog::warn("a region's messages do without RC on a port: {}",
                          std::string(room.message()));
    }
    const Port& port = ports_.begin()[static_cast<ptrdiff_t>(port_index)];
    threads_.workers.Post([this, handle, &port, memory = region->memory] {
      const absl::StatusOr<engine::RcKey> key = RegisterForRc(port, memory);
      if (!key.ok()) {
        return spdlog::warn("a region's messages cannot use RC on {}: {}", port.name(),
                            std::string(key.status().message()));
      }
      threads_.engines.PostToAll([handle, index = port.index, key](engine::Loop& loop) {
        loop.SetRcKey(handle, index, *key);
      });
    });
  });
}

absl::StatusOr<engine::RcKey> Memory::RegisterForRc(
    const Port& port, const std::shared_ptr<os::SharedMemory>& memory) {
  RDMAD_ASSIGN_OR_RETURN(const auto domain, rc_domains_.Of(port));
  RDMAD_ASSIGN_OR_RETURN(auto made, domain->Register(memory->mapping.bytes()));
  const uint32_t key = made->key();
  return engine::RcKey{key, threads_.reaper.Adopt(std::move(made), domain, memory)};
}

}  // namespace rdmad::resources
