#include "dataplane/device/verbs/port_state.h"

#include <endian.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/interfaces.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/device/verbs/discovery.h"

namespace rdmad::device::verbs {
namespace {

// libibverbs passes the array's size in bytes as 16 bits.
constexpr size_t kMaxTableEntries = 0xffff / sizeof(ibv_gid_entry);

std::vector<ibv_gid_entry> ReadSlots(ibv_context& context, uint32_t port, uint32_t slot_count) {
  std::vector<ibv_gid_entry> slots(kMaxTableEntries);
  const ssize_t count = ibv_query_gid_table(&context, slots.data(), slots.size(), 0);
  slots.resize(std::max<ssize_t>(count, 0));
  std::erase_if(slots, [&](const ibv_gid_entry& slot) { return slot.port_num != port; });
  // The one call covers all ports, and fails as a whole if they hold too many entries.
  for (uint32_t index = 0; count < 0 && index < slot_count; ++index) {
    ibv_gid_entry slot{};
    if (ibv_query_gid_ex(&context, port, index, &slot, 0) == 0) slots.push_back(slot);
  }
  return slots;
}

GidEntry ToEntry(const ibv_gid_entry& slot, LinkLayer link_layer) {
  GidEntry entry{.index = slot.gid_index, .protocol = Protocol::kInfiniBand};
  std::ranges::copy(slot.gid.raw, entry.gid.bytes.begin());
  if (link_layer == LinkLayer::kEthernet) {
    entry.protocol = slot.gid_type == IBV_GID_TYPE_ROCE_V2 ? Protocol::kRoceV2 : Protocol::kRoceV1;
  }
  return entry;
}

// An interface index from another namespace can match one of ours by chance, so the interface must
// also hold the address. The exception is the default GID, which is made from the MAC.
void AddNetdev(GidEntry& entry, uint32_t interface_index,
               const std::vector<InterfaceAddress>& addresses) {
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(interface_index, name.data()) == nullptr) return;
  const auto held = std::ranges::find_if(addresses, [&](const InterfaceAddress& address) {
    return address.gid == entry.gid && address.netdev == name.data();
  });
  if (held != addresses.end()) {
    entry.netdev = name.data();
    entry.prefix_length = held->prefix_length;
    entry.tenure = held->tenure;
  } else if (entry.gid.IsLinkLocal() && !entry.gid.IsIpv4()) {
    entry.netdev = name.data();
    entry.prefix_length = 64;
  }
}

}  // namespace

absl::Status RemovedError(const std::string& name) {
  return absl::NotFoundError(absl::StrCat(
      name, " has been removed or has failed; the daemon opens it again when it is back"));
}

std::optional<uint16_t> ChoosePkey(uint16_t length, absl::FunctionRef<uint16_t(uint16_t)> key_at,
                                   std::optional<uint16_t> wanted) {
  constexpr uint16_t kFullMember = 0x8000;
  std::optional<uint16_t> limited;
  for (uint16_t index = 0; index < length; ++index) {
    const uint16_t key = key_at(index);
    const int partition = key & ~kFullMember;
    if (partition == 0 || (wanted && partition != (*wanted & ~kFullMember))) continue;
    if ((key & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  return limited;
}

absl::StatusOr<PortState> ReadPortState(ibv_context& context, uint32_t port,
                                        const Options& options) {
  const std::string name = absl::StrCat(ibv_get_device_name(context.device), ":", port);
  ibv_port_attr attributes{};
  if (const int error = std::abs(ibv_query_port(&context, port, &attributes)); error != 0) {
    if (error == ENODEV || error == EIO) return RemovedError(ibv_get_device_name(context.device));
    return absl::ErrnoToStatus(error, "cannot read the state of " + name);
  }
  const LinkLayer link_layer = attributes.link_layer == IBV_LINK_LAYER_ETHERNET || IsEfa(context)
                                   ? LinkLayer::kEthernet
                                   : LinkLayer::kInfiniBand;
  PortState state{.active = attributes.state == IBV_PORT_ACTIVE,
                  .mtu = 128u << std::clamp(attributes.active_mtu, IBV_MTU_256, IBV_MTU_4096),
                  .lid = attributes.lid,
                  .gids = {.port_name = name, .link_layer = link_layer}};
  const auto key_at = [&](uint16_t index) -> uint16_t {
    __be16 key = 0;
    return ibv_query_pkey(&context, port, index, &key) == 0 ? be16toh(key) : 0;
  };
  if (const auto index = ChoosePkey(attributes.pkey_tbl_len, key_at, options.pkey)) {
    state.pkey_index = *index;
    state.pkey = key_at(*index);
  } else if (options.pkey && state.active) {
    return absl::FailedPreconditionError(
        absl::StrCat(name, " is not in the partition of --pkey 0x", absl::Hex(*options.pkey),
                     "; have the subnet manager add it, or leave --pkey out"));
  }
  const std::string device = ibv_get_device_name(context.device);
  state.speed_mbps = PortSpeedMbps(device, port);
  state.gids.defaults = {.traffic_class = PortTrafficClass(device, port),
                         .grh_required = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0};
  RDMAD_RETURN_IF_ERROR(ApplyOptions(options, state.gids));

  RDMAD_ASSIGN_OR_RETURN(const auto addresses, ListInterfaceAddresses());
  for (const ibv_gid_entry& slot : ReadSlots(context, port, attributes.gid_tbl_len)) {
    GidEntry entry = ToEntry(slot, link_layer);
    if (entry.gid.IsZero()) continue;
    if (IsEfa(context)) {
      entry.netdev = ibv_get_device_name(context.device);
    } else if (link_layer == LinkLayer::kEthernet) {
      AddNetdev(entry, slot.ndev_ifindex, addresses);
    }
    state.gids.entries.push_back(std::move(entry));
  }
  return state;
}

GidEntry ReadGidSlot(ibv_context& context, uint32_t port, LinkLayer link_layer, uint32_t index) {
  ibv_gid_entry slot{};
  if (ibv_query_gid_ex(&context, port, index, &slot, 0) != 0) return {.index = index};
  return ToEntry(slot, link_layer);
}

}  // namespace rdmad::device::verbs
