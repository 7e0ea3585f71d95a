#include "server/rpc/activity.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "server/monitor/monitor.h"

namespace rdmad::rpc {
namespace {

engine::Traffic TrafficOf(const resources::EngineReport& report) {
  const std::map<std::string, uint64_t>& count = report.counters;
  return {count.at("messages_sent") + count.at("datagrams_sent"),
          count.at("messages_received") + count.at("datagrams_received"), count.at("bytes_sent"),
          count.at("bytes_received")};
}

// The totals of an endpoint whose queue pair has failed fall to zero.
double PerSecond(uint64_t before, uint64_t now, double seconds) {
  return now > before ? static_cast<double>(now - before) / seconds : 0;
}

void SetRates(const engine::Traffic& before, const engine::Traffic& now, double seconds,
              v1::Activity::Rates& rates) {
  rates.set_sent_per_second(PerSecond(before.sent, now.sent, seconds));
  rates.set_received_per_second(PerSecond(before.received, now.received, seconds));
  rates.set_bytes_sent_per_second(PerSecond(before.bytes_sent, now.bytes_sent, seconds));
  rates.set_bytes_received_per_second(
      PerSecond(before.bytes_received, now.bytes_received, seconds));
}

void SetShares(const engine::TimeSpent& before, const engine::TimeSpent& now,
               v1::Activity::Engine& engine) {
  const std::chrono::duration<double> working = now.working - before.working;
  const std::chrono::duration<double> spinning = now.spinning - before.spinning;
  const std::chrono::duration<double> sleeping = now.sleeping - before.sleeping;
  const auto all = working + spinning + sleeping;
  if (all.count() == 0) return;
  engine.set_working(working / all);
  engine.set_spinning(spinning / all);
  engine.set_sleeping(sleeping / all);
}

void AddReasons(const ActivityReading& before, const ActivityReading& now, double seconds,
                const std::string& prefix,
                google::protobuf::RepeatedPtrField<v1::Activity::Reason>& reasons) {
  for (const auto& [name, total] : monitor::ByReason(now.report.counters, prefix)) {
    if (total == 0) continue;
    v1::Activity::Reason& reason = *reasons.Add();
    reason.set_reason(name);
    reason.set_total(total);
    reason.set_per_second(PerSecond(before.report.counters.at(prefix + name), total, seconds));
  }
  std::sort(reasons.pointer_begin(), reasons.pointer_end(), [](const auto* a, const auto* b) {
    return std::pair(a->per_second(), a->total()) > std::pair(b->per_second(), b->total());
  });
}

void AddBusiest(const ActivityReading& before, const ActivityReading& now, size_t limit,
                v1::Activity& activity) {
  absl::flat_hash_map<uint64_t, engine::Traffic> earlier;
  for (const resources::EndpointLoad& each : before.endpoints) {
    earlier[each.handle] = each.load.traffic;
  }
  // Negated, so that the busiest sorts first, and the oldest among equals.
  std::vector<std::pair<double, size_t>> ranking;
  for (const resources::EndpointLoad& each : now.endpoints) {
    const engine::Traffic& from = earlier[each.handle];
    const engine::Traffic& to = each.load.traffic;
    ranking.emplace_back(-PerSecond(from.sent + from.received, to.sent + to.received, 1),
                         ranking.size());
  }
  std::sort(ranking.begin(), ranking.end());
  ranking.resize(std::min(ranking.size(), limit));
  for (const auto& [rank, place] : ranking) {
    const resources::EndpointLoad& each = now.endpoints[place];
    v1::Activity::Endpoint& endpoint = *activity.add_endpoints();
    endpoint.set_name(each.name);
    endpoint.set_owner(each.program.user);
    endpoint.set_engine(each.engine);
    SetRates(earlier[each.handle], each.load.traffic, activity.seconds(),
             *endpoint.mutable_rates());
    endpoint.set_sends(each.load.sends);
    endpoint.set_send_depth(each.shape.send_depth);
    endpoint.set_receives(each.load.receives);
    endpoint.set_receive_depth(each.shape.receive_depth);
  }
  activity.set_endpoint_count(now.endpoints.size());
}

}  // namespace

ActivityReading ActivityReading::Take(resources::Resources& resources,
                                      const std::optional<resources::Caller>& caller) {
  ActivityReading reading{.report = resources.statistics().Status(), .time = os::Clock::now()};
  if (caller) reading.endpoints = resources.statistics().SampleEndpoints(*caller);
  return reading;
}

v1::Activity ActivityBetween(const ActivityReading& before, const ActivityReading& now,
                             size_t max_endpoints) {
  v1::Activity activity;
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  activity.set_seconds(seconds);
  for (size_t i = 0; i < now.report.engines.size(); ++i) {
    const resources::EngineReport& from = before.report.engines[i];
    const resources::EngineReport& to = now.report.engines[i];
    v1::Activity::Engine& engine = *activity.add_engines();
    engine.set_index(i);
    engine.set_cpu(to.cpu);
    engine.set_queue_pairs(to.queue_pairs);
    SetShares(from.time, to.time, engine);
    SetRates(TrafficOf(from), TrafficOf(to), seconds, *engine.mutable_rates());
  }
  AddBusiest(before, now, max_endpoints, activity);
  AddReasons(before, now, seconds, "drop_", *activity.mutable_drops());
  AddReasons(before, now, seconds, "stall_", *activity.mutable_stalls());
  return activity;
}

}  // namespace rdmad::rpc
