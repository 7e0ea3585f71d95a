#include "server/declared/live_objects.h"

#include <algorithm>
#include <array>
#include <set>

#include "server/ports/ports.h"

namespace rdmad::declared {
namespace {

using config::ObjectKind;

template <typename Type>
std::vector<typename Type::Info> ListAll(resources::Resources& resources) {
  return resources.objects().List<Type>(kAsOperator, 0, SIZE_MAX);
}

config::Values RouteDefaults() {
  constexpr uint64_t kZero = 0;
  return {{"flow_label", kZero},
          {"traffic_class", kZero},
          {"hop_limit", uint64_t{kDefaultHopLimit}},
          {"path_bits", kZero},
          {"static_rate", kZero}};
}

std::optional<config::Value> ValueOr(const config::Values& values, const config::Values& defaults,
                                     const char* key) {
  for (const config::Values* source : {&values, &defaults}) {
    if (const auto found = source->find(key); found != source->end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace

resources::Kind ManagerKind(ObjectKind kind) {
  using enum resources::Kind;
  constexpr std::array kKinds = {kProtectionDomain, kMemoryRegion,  kCompletionQueue,
                                 kAddressHandle,    kAddressVector, kQueuePair};
  return kKinds[static_cast<size_t>(kind)];
}

LiveObjects::LiveObjects(resources::Resources& resources)
    : ports_(resources.ports().ListPorts()), engines_(resources.engines().size()) {
  std::map<std::string, uint64_t> default_depths;  // Of queue pairs, by domain.
  for (const auto& domain : ListAll<resources::Domain>(resources)) {
    const config::Values values = {{"device", resources::PortName(domain.device)}};
    objects_[{ObjectKind::kPd, domain.name}] = {domain.handle, values, values};
    default_depths[domain.name] =
        std::min(resources::kDefaultQueueDepth, resources::MaxQueueDepth(domain.device));
  }
  for (const auto& region : ListAll<resources::Region>(resources)) {
    objects_[{ObjectKind::kMr, region.name}] = {region.handle,
                                                {{"pd", region.domain}, {"size", region.size}}};
  }
  AddCompletionQueues(resources);
  AddAddresses(resources);
  for (const auto& queue : ListAll<resources::QueuePair>(resources)) {
    LiveObject& object = objects_[{ObjectKind::kQp, queue.name}];
    const uint64_t depth = default_depths[queue.domain];
    object = {queue.handle,
              {{"pd", queue.domain},
               {"cq", queue.completion_queue},
               {"send_depth", uint64_t{queue.shape.send_depth}},
               {"receive_depth", uint64_t{queue.shape.receive_depth}},
               {"qkey", uint64_t{queue.address.qkey}}},
              {{"send_depth", depth}, {"receive_depth", depth}, {"qkey", uint64_t{kDefaultQkey}}}};
    if (!queue.vector.empty()) object.values["av"] = queue.vector;
  }
  // An endpoint's parts come and go with it, and no table can declare one.
  std::set<uint64_t> parts;
  for (const auto& each : ListAll<resources::Endpoint>(resources)) {
    parts.insert({each.domain.handle, each.region.handle, each.completion_queue.handle,
                  each.queue_pair.handle, each.vector.handle});
  }
  std::erase_if(objects_, [&](const auto& item) { return parts.contains(item.second.handle); });
}

void LiveObjects::AddCompletionQueues(resources::Resources& resources) {
  for (const auto& queue : ListAll<resources::CompletionQueue>(resources)) {
    LiveObject& object = objects_[{ObjectKind::kCq, queue.name}];
    object = {queue.handle,
              {{"device", resources::PortName(queue.device)},
               {"depth", uint64_t{queue.shape.depth}},
               {"completion_vector", uint64_t{queue.engine}}}};
    object.defaults = object.values;
    object.defaults["depth"] = uint64_t{
        std::min(resources::kDefaultCompletionDepth, resources::MaxCompletionDepth(queue.device))};
  }
}

void LiveObjects::AddAddresses(resources::Resources& resources) {
  for (const auto& handle : ListAll<resources::AddressHandle>(resources)) {
    LiveObject& object = objects_[{ObjectKind::kAh, handle.name}];
    object = {handle.handle, config::ValuesOf(handle.options), RouteDefaults()};
    object.values["pd"] = handle.domain;
    object.values["gid"] = config::DestinationText(handle.destination);
    // Without a GRH the label is not sent, and declaring it would ask for a GRH.
    if (handle.route.global) {
      object.defaults["flow_label"] = object.values["flow_label"] =
          uint64_t{handle.route.flow_label};
    }
  }
  for (const auto& vector : ListAll<resources::Vector>(resources)) {
    LiveObject& object = objects_[{ObjectKind::kAv, vector.name}];
    object = {vector.handle, config::ValuesOf(vector.options), RouteDefaults()};
    object.values["pd"] = vector.domain;
    if (!vector.group.empty()) object.values["follow"] = vector.group;
  }
}

const LiveObject* LiveObjects::Find(const config::ObjectId& id) const {
  const auto found = objects_.find(id);
  return found == objects_.end() ? nullptr : &found->second;
}

std::string LiveObjects::Difference(const config::ObjectId& id,
                                    const config::Declaration& declared) const {
  const LiveObject& object = objects_.at(id);
  config::Values wanted = declared.values;
  if (IsOnPort(object, declared.Text("device"))) wanted.erase("device");
  if (const auto vector = declared.Number("completion_vector")) {
    wanted["completion_vector"] = *vector % engines_;
  }
  for (const config::Attribute& attribute : config::AttributesOf(id.kind)) {
    if (ValueOr(wanted, object.defaults, attribute.key) !=
        ValueOr(object.values, object.defaults, attribute.key)) {
      return attribute.key;
    }
  }
  return "";
}

bool LiveObjects::IsOnPort(const LiveObject& object, const std::string& device) const {
  const auto own = object.values.find("device");
  return own != object.values.end() &&
         std::any_of(ports_.begin(), ports_.end(), [&](const resources::PortReport& port) {
           return resources::NamesPort(device, port) &&
                  resources::PortName(port.info) == std::get<std::string>(own->second);
         });
}

absl::StatusOr<std::vector<NamedAddress>> InsertedEntries(resources::Resources& resources,
                                                          uint64_t vector) {
  constexpr size_t kPage = 4096;  // The control thread serves others in between.
  std::vector<NamedAddress> entries;
  for (uint64_t after = 0;;) {
    RDMAD_ASSIGN_OR_RETURN(const auto page,
                           resources.addresses().ListEntries(kAsOperator, {vector}, after, kPage));
    for (const resources::EntryInfo& entry : page) {
      if (entry.followed || entry.address.qkey == kTransportQkey) continue;
      entries.push_back({entry.name, entry.address});
    }
    if (page.size() < kPage) return entries;
    after = page.back().id;
  }
}

}  // namespace rdmad::declared
