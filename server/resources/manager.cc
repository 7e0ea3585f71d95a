// The manager's life, its owners, and deletion.
#include "server/resources/manager.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace rdmad::resources {
namespace {

void AddTo(std::map<std::string, uint64_t>& counters, const transport::Statistics& statistics) {
#define RDMAD_ADD(name) counters[#name] += statistics.name
  RDMAD_ADD(packets_sent);
  RDMAD_ADD(packets_received);
  RDMAD_ADD(packets_lost);
  RDMAD_ADD(retry_timeouts);
  RDMAD_ADD(drop_malformed);
  RDMAD_ADD(drop_wire_version);
  RDMAD_ADD(drop_unproven);
  RDMAD_ADD(drop_stale_stream);
  RDMAD_ADD(drop_stale_generation);
  RDMAD_ADD(drop_duplicate);
  RDMAD_ADD(drop_stash_full);
  RDMAD_ADD(stall_receiver_full);
  RDMAD_ADD(stall_flow_pool);
  RDMAD_ADD(flows_granted);
  RDMAD_ADD(flows_recovered);
  RDMAD_ADD(paths_avoided);
  RDMAD_ADD(peer_timeouts);
  RDMAD_ADD(bytes_copied);
  RDMAD_ADD(messages_unread);
#undef RDMAD_ADD
}

}  // namespace

absl::StatusOr<std::unique_ptr<Manager>> Manager::Start(const std::vector<int>& cpus,
                                                        os::Clock::duration spin,
                                                        const Limits& limits) {
  std::unique_ptr<Manager> manager(new Manager(limits));
  RDMAD_ASSIGN_OR_RETURN(manager->engines_, engine::EngineGroup::Start(cpus, spin, *manager));
  manager->router_.emplace(manager->objects_, *manager->engines_, manager->control_,
                           manager->reaper_);
  manager->connector_.emplace(limits, manager->keyring_, manager->ports_, manager->lane_domains_,
                              *manager->engines_, manager->control_, manager->workers_,
                              manager->reaper_);
  manager->message_ports_.emplace(limits, manager->keyring_, *manager->engines_,
                                  manager->router_->cache(), *manager->connector_,
                                  manager->control_, manager->workers_, manager->reaper_,
                                  [self = manager.get()] { self->ReaddressAll(); });
  manager->direct_rings_.emplace(*manager->engines_);
  manager->queues_by_engine_.resize(cpus.size());
  return manager;
}

Manager::~Manager() {
  for (const OwnerId owner : control_.Call([this] { return objects_.owners(); })) {
    RemoveOwner(owner);
  }
  if (message_ports_) control_.Call([this] { message_ports_->CloseAll(); });
  // With no objects left, what is in progress starts nothing new.
  control_.Drain();
  workers_.Drain();
  if (router_) router_->cache().Drain();
  control_.Drain();
  reaper_.Wait();  // A link tells the control thread when it has been destroyed.
}

void Manager::BeginStop() {
  for (size_t i = 0; i < engines_->size(); ++i) engines()[i].Run(&engine::Loop::BeginStop);
}

device::EngineCounters Manager::engine_counters() {
  device::EngineCounters counters;
  for (size_t i = 0; i < engines_->size(); ++i) counters.push_back(&engines()[i].counters());
  return counters;
}

absl::Status Manager::AddOwner(OwnerId owner, const std::string& description,
                               std::shared_ptr<Account> account) {
  return control_.Call([&] { return objects_.AddOwner(owner, description, std::move(account)); });
}

void Manager::RemoveOwner(OwnerId owner) {
  control_.Call([&] {
    objects_.RemoveOwner(owner);
    for (Object* object : objects_.OwnedBy(owner)) DestroyWithUsers(*object);
  });
}

absl::Status Manager::Delete(const Caller& caller, Kind kind, const Ref& ref) {
  RDMAD_RETURN_IF_ERROR(control_.Call([&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(Object * object, objects_.Find(caller, kind, ref));
    RDMAD_RETURN_IF_ERROR(CheckUnused(*object));
    DestroyWithUsers(*object);
    return absl::OkStatus();
  }));
  reaper_.Wait();
  return absl::OkStatus();
}

void Manager::Destroy(Kind kind, uint64_t handle) {
  control_.Call([&] {
    const absl::StatusOr<Object*> object = objects_.Find({.admin = true}, kind, {handle});
    if (object.ok()) DestroyWithUsers(**object);
  });
  reaper_.Wait();
}

absl::Status Manager::CheckUnused(Object& object, const std::set<uint64_t>& ignored) {
  std::map<uint64_t, Object*> users = object.users;
  if (object.kind() == Kind::kMemoryRegion) {
    for (size_t i = 0; i < engines_->size(); ++i) {
      const auto ask = [&](engine::Loop& loop) { return loop.UsersOf(object.identity().handle); };
      for (const uint64_t queue : engines()[i].Run(ask)) {
        users[queue] = objects_.At<QueuePair>(queue);
      }
    }
  }
  std::erase_if(users, [&](const auto& user) { return ignored.contains(user.first); });
  if (users.empty()) return absl::OkStatus();

  constexpr size_t kMostNamed = 10;
  std::vector<std::string> names;
  std::string remedy = users.size() == 1 ? "delete that first" : "delete those first";
  for (const auto& [handle, user] : users) {
    if (names.size() < kMostNamed) names.push_back(Describe(*user));
    if (user->kind() == Kind::kEndpoint) {
      remedy = absl::StrCat("it goes when ", user->identity().owner_name, " closes the endpoint");
    }
  }
  if (users.size() > kMostNamed) names.push_back(absl::StrCat(users.size() - kMostNamed, " more"));
  return absl::FailedPreconditionError(
      absl::StrCat(Describe(object), " is in use by ", absl::StrJoin(names, ", "), "; ", remedy));
}

void Manager::DestroyWithUsers(Object& object) {
  while (!object.users.empty()) DestroyWithUsers(*object.users.rbegin()->second);
  const uint64_t handle = object.identity().handle;
  switch (object.kind()) {
    case Kind::kMemoryRegion:
      for (size_t i = 0; i < engines_->size(); ++i) {
        engines()[i].Run([&](engine::Loop& loop) { loop.RemoveRegion(handle); });
      }
      break;
    case Kind::kCompletionQueue: {
      const auto& queue = static_cast<CompletionQueue&>(object);
      engines()[queue.info.engine].Run(
          [&](engine::Loop& loop) { loop.RemoveCompletionQueue(queue.cookie); });
      --queues_by_engine_[queue.info.engine];
      break;
    }
    case Kind::kQueuePair: {
      auto& queue = static_cast<QueuePair&>(object);
      LeaveEngine(queue);
      queue.completions->info.committed -=
          queue.info.shape.send_depth + queue.info.shape.receive_depth;
      break;
    }
    case Kind::kAddressHandle:
      router_->cache().Unpin(*static_cast<AddressHandle&>(object).cached);
      break;
    case Kind::kAddressVector:
      router_->Clear(static_cast<Vector&>(object));
      break;
    case Kind::kProtectionDomain:
    case Kind::kEndpoint:
      break;
  }
  objects_.Remove(object);
}

Report Manager::Status() {
  return control_.Call([this] {
    Report report{.counters = router_->cache().counters()};
    report.counters["device_reopenings"] = reopenings_;
    connector_->AddCounters(report.counters);
    direct_rings_->CountTraffic();
    report.counters["open_direct_rings"] = direct_rings_->size();
    for (size_t i = 0; i < engines_->size(); ++i) {
      EngineReport& engine = report.engines.emplace_back(EngineReport{engines()[i].cpu()});
      engines()[i].Run([&](engine::Loop& loop) {
        engine.queue_pairs = loop.queue_pairs();
        engine.active_queue_pairs = loop.active_queue_pairs();
        engine.time = loop.timesheet().spent();
      });
      const auto [statistics, usage] = engines()[i].Run(&engine::Loop::transport_report);
      AddTo(engine.counters, statistics);
      report.counters["open_links"] += usage.links;
      report.counters["open_streams"] += usage.streams;
      for (size_t counter = 0; counter < kCounterNames.size(); ++counter) {
        engine.counters[kCounterNames[counter]] =
            engines()[i].counters().Get(static_cast<Counter>(counter));
      }
      for (const auto& [name, value] : engine.counters) report.counters[name] += value;
    }
    for (uint8_t number = 0; number <= static_cast<uint8_t>(Kind::kEndpoint); ++number) {
      const auto kind = static_cast<Kind>(number);
      report.objects[absl::StrReplaceAll(ToString(kind), {{" ", "_"}}) + "s"] =
          objects_.count(kind);
    }
    report.objects["cached_address_handles"] = router_->cache().live();
    return report;
  });
}

}  // namespace rdmad::resources
