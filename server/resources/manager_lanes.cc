// What RC links need of the manager: clients' memory in their domains, and mail.
#include <spdlog/spdlog.h>

#include "server/resources/manager.h"

namespace rdmad::resources {

void Manager::SetMail(std::optional<Mail> mail) {
  control_.Call([&] { connector_->SetMail(std::move(mail)); });
  connector_->WaitForLetters();
}

// Only a domain made by hand, or a further port, needs this. It counts against memlock again.
void Manager::LaneKeyWanted(uint64_t handle, size_t port_index) {
  control_.Post([this, handle, port_index] {
    auto* region = objects_.At<Region>(handle);
    if (region == nullptr || !region->lane_ports.insert(port_index).second) return;
    if (const absl::Status room = region->charge.Add(Quota::kPinnedBytes, region->info.size);
        !room.ok()) {
      return spdlog::warn("a region's messages do without RC on a port: {}",
                          std::string(room.message()));
    }
    const Port& port = *std::find_if(ports_.begin(), ports_.end(), [&](const Port& each) {
      return each.device != nullptr && each.index == port_index;
    });
    workers_.Post([this, handle, &port, memory = region->memory] {
      const absl::StatusOr<engine::LaneKey> key = RegisterForLanes(port, memory);
      if (!key.ok()) {
        return spdlog::warn("a region's messages cannot use RC on {}: {}", port.name(),
                            std::string(key.status().message()));
      }
      for (size_t i = 0; i < engines_->size(); ++i) {
        engines()[i].Run([&](engine::Loop& loop) { loop.SetLaneKey(handle, port.index, *key); });
      }
    });
  });
}

absl::StatusOr<engine::LaneKey> Manager::RegisterForLanes(
    const Port& port, const std::shared_ptr<os::SharedMemory>& memory) {
  RDMAD_ASSIGN_OR_RETURN(const auto domain, lane_domains_.Of(port));
  RDMAD_ASSIGN_OR_RETURN(auto made, domain->Register(memory->mapping.bytes()));
  const uint32_t key = made->key();
  return engine::LaneKey{key, reaper_.Adopt(std::move(made), domain, memory)};
}

}  // namespace rdmad::resources
