// What the host allows the daemon: locked memory, neighbours, socket buffers and CPUs.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/doctor/judge.h"

namespace rdmad::doctor {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;
// Roughly what a daemon pins for each verbs port, and what a small endpoint adds.
constexpr uint64_t kPinnedByPort = 5 * kMebibyte;
constexpr uint64_t kPinnedByEndpoint = kMebibyte;
constexpr uint64_t kAmpleEndpoints = 64;
constexpr uint64_t kSoftReceiveBuffer = 8 * kMebibyte;

std::string Amount(uint64_t bytes) {
  return bytes % kMebibyte == 0 && bytes != 0 ? absl::StrCat(bytes / kMebibyte, " MiB")
                                              : absl::StrCat(bytes / 1024, " KiB");
}

void JudgeMemlock(const Facts& facts, v1::DoctorReport& report) {
  const Check check(report, "memlock");
  const Memlock& memlock = facts.memlock;
  const std::string start = facts.daemon
                                ? "the daemon's limit is "
                                : "this shell's limit, which a service does not share, is ";
  if (!memlock.limit) return check.Pass(start + "unlimited");
  std::string found = start + Amount(*memlock.limit);
  if (memlock.exempt) return check.Pass(found + ", but CAP_IPC_LOCK lifts it");

  const std::string remedy =
      "set LimitMEMLOCK=infinity in the service (systemd ignores limits.conf), `ulimit -l "
      "unlimited` in a shell, or `--ulimit memlock=-1` for a container; then restart the daemon";
  const uint64_t pinning_ports = std::ranges::count(facts.ports, false, &Port::soft);
  if (pinning_ports == 0) {
    found += "; the soft device pins nothing";
    const uint64_t needed = kPinnedByPort + kPinnedByEndpoint;
    if (*memlock.limit >= needed) return check.Pass(found);
    return check.Warn(absl::StrCat(found, ", but an RDMA port needs ", Amount(needed)), remedy);
  }
  // A daemon that has registered has pinned its own share, so that needs no estimate.
  const bool started = facts.daemon && facts.daemon->registration.ok();
  const uint64_t estimate = started ? 0 : pinning_ports * kPinnedByPort;
  const uint64_t needed = std::max(memlock.pinned, estimate) + kPinnedByEndpoint;
  if (facts.daemon) absl::StrAppend(&found, ", and ", Amount(memlock.pinned), " is pinned");
  if (*memlock.limit < needed) {
    return check.Add(facts.daemon ? kFailure : kWarning,
                     absl::StrCat(found, "; its ports and one more endpoint need ", Amount(needed)),
                     remedy);
  }
  const uint64_t ample = needed + (kAmpleEndpoints - 1) * kPinnedByEndpoint;
  if (*memlock.limit >= ample) return check.Pass(found);
  check.Warn(absl::StrCat(found, "; ", kAmpleEndpoints, " small endpoints need ", Amount(ample)),
             remedy);
}

void JudgeNeighbours(const Facts& facts, bool ipv4, v1::DoctorReport& report) {
  const uint64_t ports = std::ranges::count_if(facts.ports, [&](const Port& port) {
    const std::optional<GidEntry> source = Source(port);
    return source && source->protocol != Protocol::kInfiniBand && source->gid.IsIpv4() == ipv4;
  });
  if (ports == 0 && !(ipv4 && facts.ports.empty())) return;
  const Check check(report, "neighbour_table", ipv4 ? "IPv4" : "IPv6");
  const auto& table = ipv4 ? facts.network.ipv4_neighbours : facts.network.ipv6_neighbours;
  if (!table) return check.Skip("the kernel did not give its size");

  const uint64_t nodes = facts.daemon ? facts.daemon->nodes : 0;
  const uint64_t needed = nodes * ports;
  std::string found = absl::StrCat(table->entries, " of ", table->limit, " entries are in use");
  if (nodes > 1) absl::StrAppend(&found, "; ", nodes, " nodes need up to ", needed);
  if (table->overflows != 0) absl::StrAppend(&found, "; it was full ", table->overflows, " times");
  const uint64_t load = std::max(needed, table->entries);
  if (load * 5 <= table->limit * 4 && table->overflows == 0) return check.Pass(found);
  const uint64_t size = 2 * std::max(load, table->limit);
  check.Add(table->entries >= table->limit ? kFailure : kWarning, found,
            absl::StrCat("on the host, set the sysctl net.", ipv4 ? "ipv4" : "ipv6",
                         ".neigh.default.gc_thresh3=", size, ", and gc_thresh2=", size / 2));
}

void JudgeSocketBuffer(const Facts& facts, v1::DoctorReport& report) {
  if (std::ranges::none_of(facts.ports, &Port::soft)) return;
  const Check check(report, "rmem_max");
  if (!facts.rmem_max) return check.Skip("this network namespace does not show net.core.rmem_max");
  const std::string found = "the soft device may buffer " + Amount(*facts.rmem_max);
  if (*facts.rmem_max >= kSoftReceiveBuffer) return check.Pass(found);
  check.Warn(absl::StrCat(found, " of the ", Amount(kSoftReceiveBuffer), " that it asks for"),
             absl::StrCat("if bursts are dropped, set the sysctl net.core.rmem_max=",
                          kSoftReceiveBuffer, " and restart the daemon"));
}

void JudgeNuma(const Facts& facts, v1::DoctorReport& report) {
  bool any_placed = false;
  for (const Port& port : facts.ports) {
    if (port.near_cpus.empty() || !port.hardware) continue;
    any_placed = true;
    const Check check(report, "numa", port.name);
    const auto near = std::ranges::count_if(facts.engines, [&](const Engine& engine) {
      return std::ranges::count(port.near_cpus, engine.cpu) != 0;
    });
    const std::string found = absl::StrCat(near, " of ", facts.engines.size(),
                                           " engines are on its NUMA node, ", port.numa_node);
    if (near != 0) {
      check.Pass(found);
    } else {
      check.Warn(found,
                 absl::StrCat("give --cpus a CPU of that node, such as ", port.near_cpus.back()));
    }
  }
  if (!any_placed) Check(report, "numa").Skip("no port belongs to a NUMA node");
}

void JudgeEngines(const Facts& facts, v1::DoctorReport& report) {
  const Check check(report, "engines");
  if (facts.always_spins) {
    check.Warn("each engine spins always, and takes a whole CPU even when idle",
               "leave out `--spin always`, unless those CPUs are set aside for it");
  }
  if (facts.engines.empty()) {
    return Check(report, "numa").Skip("the daemon chooses its engine's CPU when it starts");
  }
  JudgeNuma(facts, report);
  std::map<int, int> cpu_by_core;
  std::vector<int> cpus;
  for (const Engine& engine : facts.engines) {
    if (!engine.allowed_cpus.empty() && engine.allowed_cpus != std::vector{engine.cpu}) {
      return check.Warn(absl::StrCat("the engine that was pinned to CPU ", engine.cpu,
                                     " now runs on CPU ", absl::StrJoin(engine.allowed_cpus, ","),
                                     ", since its cpuset or affinity has changed"),
                        "give the daemon CPUs of its own, and restart it");
    }
    const auto [first, added] = cpu_by_core.emplace(engine.core, engine.cpu);
    if (!added) {
      return check.Warn(
          absl::StrCat("the engines on CPUs ", first->second, " and ", engine.cpu, " share a core"),
          "give --cpus one CPU of each core; `lscpu -e` lists them");
    }
    cpus.push_back(engine.cpu);
  }
  if (!facts.always_spins) {
    check.Pass(absl::StrCat("on CPU ", absl::StrJoin(cpus, ","), ", asleep when idle"));
  }
}

void JudgeCpuQuota(const Facts& facts, v1::DoctorReport& report) {
  if (!facts.daemon || !facts.cpu_quota) return;
  const auto [cpus, throttled] = *facts.cpu_quota;
  const Check check(report, "cpu_quota");
  const std::string found = absl::StrCat("the daemon's cgroup has a CPU quota of ", cpus,
                                         " CPUs, and has been throttled ", throttled, " times");
  if (throttled == 0 && cpus > static_cast<double>(facts.engines.size())) return check.Pass(found);
  check.Warn(found + "; all traffic stops each time",
             absl::StrCat(
                 "remove the CPU limit (cpu.max, CPUQuota= or a pod's limits.cpu), or raise it to ",
                 facts.engines.size() + 1));
}

}  // namespace

void JudgeResources(const Facts& facts, v1::DoctorReport& report) {
  JudgeMemlock(facts, report);
  JudgeNeighbours(facts, /*ipv4=*/true, report);
  JudgeNeighbours(facts, /*ipv4=*/false, report);
  JudgeSocketBuffer(facts, report);
  JudgeEngines(facts, report);
  JudgeCpuQuota(facts, report);
}

}  // namespace rdmad::doctor
