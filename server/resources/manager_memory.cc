// Protection domains, memory regions, and handing memory to clients.
#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/os/errors.h"
#include "server/resources/manager.h"

namespace rdmad::resources {

absl::StatusOr<DomainInfo> Manager::CreateDomain(const Caller& caller, const std::string& name,
                                                 const std::string& device, bool for_messages) {
  auto domain = std::make_unique<Domain>();
  RDMAD_ASSIGN_OR_RETURN(domain->port, control_.Call([&]() -> absl::StatusOr<Port*> {
    RDMAD_RETURN_IF_ERROR(objects_.CheckNew(caller.owner, Domain::kKind, name));
    return ports_.Find(device);
  }));
  domain->for_lanes = for_messages && domain->port->info.has_rc;
  if (domain->for_lanes) {
    RDMAD_ASSIGN_OR_RETURN(domain->device, lane_domains_.Of(*domain->port));
  } else {
    RDMAD_ASSIGN_OR_RETURN(auto made, domain->port->device->CreateProtectionDomain());
    domain->device = reaper_.Adopt(std::move(made));
  }
  domain->info.device = domain->port->info;
  domain->info.rail = domain->port->rail;
  return control_.Call([&]() -> absl::StatusOr<DomainInfo> {
    RDMAD_ASSIGN_OR_RETURN(const Domain* added, Add(caller, name, std::move(domain)));
    return added->info;
  });
}

absl::StatusOr<RegionInfo> Manager::CreateRegion(const Caller& caller, const std::string& name,
                                                 const Ref& domain, uint64_t size) {
  constexpr uint64_t kMaxSize = uint64_t{64} << 30;
  if (size == 0 || size > kMaxSize) {
    return absl::InvalidArgumentError(absl::StrCat("a memory region cannot have a size of ", size,
                                                   " bytes; choose from 1 byte to 64 GiB"));
  }
  auto region = std::make_unique<Region>();
  Ref pinned;  // The name could mean another domain by the time that we commit.
  std::shared_ptr<device::ProtectionDomain> device;
  RDMAD_RETURN_IF_ERROR(control_.Call([&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(objects_.CheckNew(caller.owner, Region::kKind, name));
    RDMAD_ASSIGN_OR_RETURN(const Domain* parent, objects_.FindOwn<Domain>(caller, domain));
    pinned.handle = parent->info.handle;
    device = parent->device;
    region->charge = objects_.NewCharge(caller.owner);
    return region->charge.Add(Quota::kPinnedBytes, size);
  }));

  reaper_.Wait();  // Regions that were just deleted count against memlock until then.
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory shared, os::SharedMemory::Create("rdmad-region", size));
  region->memory = reaper_.Adopt(std::make_unique<os::SharedMemory>(std::move(shared)));
  const std::span<std::byte> bytes = region->memory->mapping.bytes();
  RDMAD_ASSIGN_OR_RETURN(auto made, device->Register(bytes));
  const uint32_t key = made->key();
  const std::shared_ptr<void> registration = reaper_.Adopt(std::move(made), device, region->memory);

  return control_.Call([&]() -> absl::StatusOr<RegionInfo> {
    RDMAD_ASSIGN_OR_RETURN(Domain * parent, objects_.FindOwn<Domain>(caller, pinned));
    region->parts = {parent};
    region->info.domain = parent->info.name;
    region->info.size = size;
    RDMAD_ASSIGN_OR_RETURN(const Region* added, Add(caller, name, std::move(region)));
    for (size_t i = 0; i < engines_->size(); ++i) {
      engines()[i].Run([&](engine::Loop& loop) {
        loop.AddRegion({added->info.handle, pinned.handle, bytes, key, registration});
        if (!parent->for_lanes) return;
        loop.SetLaneKey(added->info.handle, parent->port->index, {key, registration});
      });
    }
    return added->info;
  });
}

absl::StatusOr<Attachment> Manager::Attach(const Caller& caller, Kind kind, uint64_t handle) {
  return control_.Call([&]() -> absl::StatusOr<Attachment> {
    absl::StatusOr<Object*> found = objects_.Find({caller.owner}, kind, {handle});
    if (!found.ok() && caller.admin) found = objects_.Find({kOperator}, kind, {handle});
    RDMAD_ASSIGN_OR_RETURN(Object * object, found);

    Attachment attachment;
    if (kind == Kind::kMemoryRegion) {
      attachment.memory = static_cast<Region*>(object)->memory;
      attachment.file = os::Descriptor(fcntl(attachment.memory->file.get(), F_DUPFD_CLOEXEC, 0));
      if (!attachment.file.valid()) return os::LastError("cannot pass the region's descriptor");
      return attachment;
    }
    if (kind == Kind::kCompletionQueue) {
      auto& queue = static_cast<CompletionQueue&>(*object);
      attachment = {.memory = queue.ring,
                    .wake_socket = std::move(queue.client_socket),
                    .queue_id = queue.info.shape.id,
                    .depth = queue.info.shape.depth};
    } else {
      const auto& queue = static_cast<QueuePair&>(*object);
      attachment = {.memory = queue.rings,
                    .queue_id = queue.info.shape.id,
                    .depth = queue.info.shape.send_depth,
                    .receive_depth = queue.info.shape.receive_depth};
    }
    // A ring's cursors live in its client, so a second one could not carry on.
    attachment.file = std::move(attachment.memory->file);
    if (attachment.file.valid()) return attachment;
    return absl::FailedPreconditionError(absl::StrCat(
        Describe(*object), " has been attached before; delete it and create it again"));
  });
}

}  // namespace rdmad::resources
