// What devices the host has, and the traits by which hosts are compared.
#include "common/doctor/judge.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace rdmad::doctor {
namespace {

void JudgeHardware(const Facts& facts, v1::DoctorReport& report) {
  const Check check(report, "hardware");
  if (!facts.adapters.empty()) {
    const std::string adapters = absl::StrJoin(facts.adapters, ", ");
    if (facts.ports.empty() || std::ranges::any_of(facts.ports, &Port::hardware)) {
      return check.Pass("RDMA adapters: " + adapters);
    }
    return check.Warn(
        "only software devices are in use, although this host has " + adapters,
        "give --device, or `devices` in the config, that adapter; or leave it out to use them all");
  }
  for (const BareAdapter& adapter : facts.bare_adapters) {
    Check(report, "driver", adapter.pci_address)
        .Warn("this adapter can do RDMA, but has no RDMA device here",
              absl::StrCat("run `modprobe ", adapter.module, "` and see `dmesg`; if it is loaded, ",
                           "enable RDMA in the firmware, or give the device to this container"));
  }
  if (!facts.bare_adapters.empty()) return;
  if (!facts.software_devices.empty()) {
    return check.Warn("no RDMA hardware, only the kernel's software devices: " +
                          absl::StrJoin(facts.software_devices, ", "),
                      "nothing, for development; for speed, fit a RoCE or InfiniBand adapter");
  }
  std::string remedy = "nothing, for development: the soft device needs none. Soft-RoCE needs ";
  if (!facts.kernel_has_rxe) {
    remedy += "a kernel with rdma_rxe";
  } else if (*facts.kernel_has_rxe) {
    remedy += "`rdma link add rxe0 type rxe netdev INTERFACE`";
  } else {
    remedy += "rdma_rxe, which this kernel lacks; on Ubuntu it is in linux-modules-extra";
  }
  check.Warn("no RDMA hardware, so only the soft device (software, over UDP) can be used", remedy);
}

void AddTraits(const Facts& facts, v1::DoctorReport& report) {
  std::map<std::string, std::set<std::string>> values;
  size_t usable = 0;
  for (const Port& port : facts.ports) {
    const std::optional<GidEntry> source = Source(port);
    if (!source) continue;
    ++usable;
    values["device_kind"].insert(KindOf(port));
    values["mtu"].insert(absl::StrCat(port.state.mtu));
    values["protocol"].insert(ToString(source->protocol));
    values["address_family"].insert(source->gid.IsIpv4() ? "IPv4" : "IPv6");
    if (!port.rail.empty()) values["rails"].insert(port.rail);
    if (port.hardware) values["driver"].insert(port.driver);
    if (port.hardware) values["firmware"].insert(port.firmware);
  }
  auto& traits = *report.mutable_traits();
  for (const auto& [name, set] : values) traits[name] = absl::StrJoin(set, ", ");
  traits["ports"] = absl::StrCat(usable);
  traits["kernel"] = facts.kernel;
  traits["memlock"] =
      facts.memlock.limit ? absl::StrCat(*facts.memlock.limit / 1024, " KiB") : "unlimited";
  if (facts.daemon) traits.insert(facts.daemon->settings.begin(), facts.daemon->settings.end());
}

}  // namespace

std::optional<GidEntry> Source(const Port& port) {
  if (port.obstacle != device::Obstacle::kNone || !port.state.active) return std::nullopt;
  const GidEntry* best = BestGid(port.state.gids, {.netdev = port.netdev});
  return best != nullptr ? std::optional(*best) : std::nullopt;
}

std::string KindOf(const Port& port) {
  if (port.hardware) return "hardware";
  return port.soft ? "software (soft device)" : "software (kernel)";
}

void Judge(const Facts& facts, v1::DoctorReport& report) {
  report.set_node(facts.node);
  Check(report, "peers")
      .Skip("nothing was sent to any peer, so none is known to be reachable; use `rdmactl mesh`");
  Check(report, "switches").Skip("their MTU, PFC and ECN settings cannot be seen from a host");
  JudgeHardware(facts, report);
  JudgePorts(facts, report);
  JudgeResources(facts, report);
  JudgeService(facts, report);
  AddTraits(facts, report);
}

}  // namespace rdmad::doctor
