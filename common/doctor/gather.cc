#include "common/doctor/gather.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/doctor/adapter_models.h"
#include "common/doctor/network.h"
#include "common/os/cpus.h"
#include "common/tls/files.h"
#include "common/tls/inspect.h"
#include "dataplane/device/verbs/discovery.h"

namespace rdmad::doctor {
namespace {

using Path = std::filesystem::path;

constexpr char kRdmaDevices[] = "/sys/class/infiniband";

std::set<Path> Children(const Path& folder) {
  std::set<Path> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    children.insert(entry->path());
  }
  return children;
}

// The first number or word of a file.
template <typename Value>
std::optional<Value> ReadFirst(const Path& file) {
  Value value{};
  if (std::ifstream(file) >> value) return value;
  return std::nullopt;
}

// Empty if the PCI function is not known to do RDMA.
std::string ModuleOf(const Path& function) {
  const auto id = [&](const char* file) {
    uint32_t value = 0;
    std::ifstream(function / file) >> std::hex >> value;
    return value;
  };
  const uint32_t kind = id("class");
  const bool network = kind >> 16 == 0x02 || kind >> 8 == 0x0c06;
  return network ? RdmaModule(id("vendor"), id("device")) : "";
}

std::optional<CpuQuota> ReadQuotaOf(const Path& cgroup) {
  // Version 2 has both numbers in one file, and "max" for no quota; version 1 has -1 for that.
  double quota = ReadFirst<double>(cgroup / "cpu.cfs_quota_us").value_or(0);
  double period = ReadFirst<double>(cgroup / "cpu.cfs_period_us").value_or(0);
  std::ifstream(cgroup / "cpu.max") >> quota >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  CpuQuota found{quota / period};
  std::ifstream statistics(cgroup / "cpu.stat");
  for (std::string word; statistics >> word;) {
    if (word == "nr_throttled") statistics >> found.throttled_periods;
  }
  return found;
}

std::optional<CpuQuota> ReadCpuQuota() {
  std::optional<CpuQuota> tightest;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // As in "0::/system.slice/rdmad.service", or in version 1 "4:cpu,cpuacct:/pod".
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    for (Path group = parts.back();; group = group.parent_path()) {
      const auto quota = ReadQuotaOf(Path("/sys/fs/cgroup") / parts.at(1) / group.relative_path());
      if (quota && (!tightest || quota->cpus < tightest->cpus)) tightest = quota;
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

std::optional<bool> KernelHasRxe(const std::string& release) {
  if (!Children("/sys/module/rdma_rxe").empty()) return true;
  std::optional<bool> found;
  for (const char* list : {"modules.dep", "modules.builtin"}) {
    std::ifstream file(Path("/lib/modules") / release / list);
    if (file) found = false;
    for (std::string line; std::getline(file, line);) {
      if (absl::StrContains(line, "/rdma_rxe.ko")) return true;
    }
  }
  return found;
}

Memlock ReadMemlock() {
  Memlock memlock;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  // A daemon raises its soft limit to this.
  if (limit.rlim_max != RLIM_INFINITY) memlock.limit = limit.rlim_max;
  uint64_t capabilities = 0;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> std::dec >> memlock.pinned;
    if (word == "CapEff:") status >> std::hex >> capabilities;
  }
  memlock.pinned *= 1024;
  // The capability counts only in the first user namespace, which maps every id.
  uint64_t mapped = 0;
  std::ifstream("/proc/self/uid_map") >> mapped >> mapped >> mapped;
  memlock.exempt = (capabilities >> CAP_IPC_LOCK & 1) != 0 && mapped == UINT32_MAX;
  return memlock;
}

}  // namespace

Facts GatherHost() {
  Facts facts;
  facts.now = absl::Now();
  utsname system{};
  uname(&system);
  facts.kernel = system.release;
  for (const Path& folder : Children(kRdmaDevices)) {
    const std::string name = folder.filename();
    (device::verbs::AdapterDriver(name).empty() ? facts.software_devices : facts.adapters)
        .push_back(name);
  }
  // Beside a working adapter, a function with no RDMA device is usually the other leg of a bond.
  if (facts.adapters.empty()) {
    for (const Path& function : Children("/sys/bus/pci/devices")) {
      const std::string module = ModuleOf(function);
      if (!module.empty()) facts.bare_adapters.push_back({function.filename(), module});
    }
    facts.kernel_has_rxe = KernelHasRxe(facts.kernel);
  }
  facts.has_providers = !Children("/etc/libibverbs.d").empty();
  facts.memlock = ReadMemlock();
  facts.cpu_quota = ReadCpuQuota();
  facts.rmem_max = ReadFirst<uint64_t>("/proc/sys/net/core/rmem_max");
  facts.network = GatherNetwork();
  return facts;
}

Port DescribeVerbsPort(const std::string& device, uint32_t number) {
  const Path folder = Path(kRdmaDevices) / device;
  const Path counters = folder / absl::StrCat("ports/", number, "/counters");
  const std::string driver = device::verbs::AdapterDriver(device);
  Port port{.name = absl::StrCat(device, ":", number),
            .hardware = !driver.empty(),
            .driver = driver,
            .firmware = ReadFirst<std::string>(folder / "fw_ver").value_or(""),
            .numa_node = device::verbs::NumaNode(device),
            .link_downs = ReadFirst<uint64_t>(counters / "link_downed").value_or(0)};
  port.near_cpus = os::CpusOfNumaNode(port.numa_node);
  for (const char* name : {"symbol_error", "port_rcv_errors", "port_xmit_discards"}) {
    if (const auto count = ReadFirst<uint64_t>(counters / name)) port.errors[name] = *count;
  }
  // RoCE drivers count missing buffers and retransmissions here, each under its own names.
  for (const char* name : {"out_of_buffer", "packet_seq_err", "local_ack_timeout_err",
                           "to_retransmits", "res_oos_drop_count", "rx_drops"}) {
    if (const auto count = ReadFirst<uint64_t>(counters.parent_path() / "hw_counters" / name))
      port.errors[name] = *count;
  }
  return port;
}

Port TryVerbsPort(const std::string& device, uint32_t number) {
  Port port = DescribeVerbsPort(device, number);
  const absl::StatusOr<device::PortState> state =
      device::verbs::TryPort(device, number, port.obstacle);
  port.problem = state.status();
  if (state.ok()) port.state = *state;
  return port;
}

std::vector<Engine> DescribeEngines(const std::vector<int>& cpus) {
  std::vector<Engine> engines;
  engines.reserve(cpus.size());
  for (const int cpu : cpus) {
    const Path siblings =
        absl::StrCat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list");
    engines.push_back({cpu, ReadFirst<int>(siblings).value_or(cpu)});
  }
  return engines;
}

Certificate ReadCertificate(const std::string& folder) {
  const absl::StatusOr<tls::Files> files = tls::LoadFiles(folder);
  if (!files.ok()) return {folder, files.status()};
  Certificate certificate{.folder = folder, .expires = files->expires};
  // It is of no use once the last of the authorities has expired.
  if (const absl::StatusOr<tls::Inspection> inspection = tls::Inspect(folder);
      inspection.ok() && !inspection->authorities.empty()) {
    certificate.expires =
        std::min(certificate.expires,
                 std::ranges::max(inspection->authorities, {}, &tls::Summary::expires).expires);
  }
  return certificate;
}

}  // namespace rdmad::doctor
