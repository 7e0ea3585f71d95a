#include "server/objects/statistics.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/os/cpus.h"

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
  RDMAD_ADD(paths_narrowed);
  RDMAD_ADD(failovers);
  RDMAD_ADD(congestion_marks);
  RDMAD_ADD(peer_timeouts);
  RDMAD_ADD(bytes_copied);
  RDMAD_ADD(messages_unread);
#undef RDMAD_ADD
}

void AddEngine(engine::Engine& engine, Report& report) {
  EngineReport& own = report.engines.emplace_back(EngineReport{engine.cpu()});
  const auto [statistics, usage] = engine.Run([&](engine::Loop& loop) {
    own.queue_pairs = loop.queue_pairs();
    own.active_queue_pairs = loop.active_queue_pairs();
    own.allowed_cpus = os::AllowedCpus();
    own.time = loop.timesheet().spent();
    return loop.transport_report();
  });
  AddTo(own.counters, statistics);
  report.counters["open_links"] += usage.links;
  report.counters["open_streams"] += usage.streams;
  for (size_t counter = 0; counter < kCounterNames.size(); ++counter)
    own.counters[kCounterNames[counter]] = engine.counters().Get(static_cast<Counter>(counter));
  for (const auto& [name, value] : own.counters) report.counters[name] += value;
}

// As in "shop/cache", "shop (rdmactl, pid 42)" or "(rdmad, pid 7)".
std::string LabelOf(const EndpointInfo& endpoint, const Program& program) {
  if (!endpoint.member.empty()) return endpoint.group + "/" + endpoint.member;
  std::string whose = program.command.empty() ? program.user : program.command;
  if (program.pid != 0) absl::StrAppend(&whose, ", pid ", program.pid);
  return absl::StrCat(endpoint.group, endpoint.group.empty() ? "(" : " (", whose, ")");
}

EndpointLoad Summarize(const EndpointInfo& info, const ObjectTable& table) {
  const Program program = table.ProgramOf(info.owner);
  return {.handle = info.handle,
          .path = info.member.empty() ? info.group : info.group + "/" + info.member,
          .name = LabelOf(info, program),
          .program = program,
          .address = info.queue_pair.address,
          .vector = info.vector.handle,
          .peers = table.At<Vector>(info.vector.handle)->Report().size,
          .queue_pair = info.queue_pair.name,
          .engine = info.completion_queue.engine,
          .shape = info.queue_pair.shape};
}

}  // namespace

Report Statistics::Status() {
  Report report;
  threads_.Call([&] {
    report.counters = cache_.counters();
    report.counters["device_reopenings"] = ports_.reopenings();
    connector_.AddCounters(report.counters);
    direct_rings_.CountTraffic();
    report.counters["open_direct_rings"] = direct_rings_.size();
    for (uint8_t number = 0; number <= static_cast<uint8_t>(Kind::kEndpoint); ++number) {
      const auto kind = static_cast<Kind>(number);
      report.objects[absl::StrReplaceAll(ToString(kind), {{" ", "_"}}) + "s"] = table_.count(kind);
    }
    report.objects["cached_address_handles"] = cache_.live();
  });
  for (size_t i = 0; i < threads_.engines.size(); ++i) AddEngine(threads_.engines[i], report);
  return report;
}

std::vector<EndpointLoad> Statistics::SampleEndpoints(const Caller& caller, uint64_t after,
                                                      size_t limit) {
  // Neither the control thread nor an engine is held up for more than a page.
  constexpr size_t kPage = 256;
  threads_.control.Post([this] { direct_rings_.CountTraffic(); });
  std::vector<EndpointLoad> loads;
  for (size_t listed = kPage; listed == kPage && loads.size() < limit;) {
    // Each queue pair, with its place in `loads`.
    std::map<size_t, std::vector<std::pair<size_t, uint64_t>>> by_engine;
    listed = threads_.Call([&] {
      if (!loads.empty()) after = loads.back().handle;
      const std::vector<Object*> page =
          table_.List(caller, Kind::kEndpoint, after, std::min(kPage, limit - loads.size()));
      for (Object* object : page) {
        const EndpointInfo& info = static_cast<Endpoint*>(object)->info;
        by_engine[info.completion_queue.engine].emplace_back(loads.size(), info.queue_pair.handle);
        loads.push_back(Summarize(info, table_));
      }
      return page.size();
    });
    for (const auto& batch : by_engine) {
      threads_.engines[batch.first].Run([&](engine::Loop& loop) {
        for (const auto& [place, queue] : batch.second) loads[place].load = loop.LoadOf(queue);
      });
    }
  }
  return loads;
}

}  // namespace rdmad::resources
