#include "dataplane/device/verbs/discovery.h"

#include <fcntl.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "dataplane/device/verbs/port_state.h"
#include "dataplane/device/verbs/quirks.h"
#include "dataplane/device/verbs/verbs_device.h"

namespace rdmad::device {
namespace verbs {
namespace {

using Path = std::filesystem::path;

Path DeviceFolder(const std::string& name = "") { return Path("/sys/class/infiniband") / name; }

// Empty if the folder is missing.
std::set<std::string> ListFolder(const Path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    names.insert(entry->path().filename());
  }
  return names;
}

// Empty if the file cannot be read, as an empty GID slot's cannot.
std::string ReadLine(const Path& file) {
  const os::Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 256> text{};
  if (read(opened.get(), text.data(), text.size() - 1) < 0) return "";
  return {text.data(), std::strcspn(text.data(), "\n")};
}

std::set<uint32_t> ListPorts(const std::string& name) {
  std::set<uint32_t> ports;
  for (const std::string& text : ListFolder(DeviceFolder(name) / "ports")) {
    if (uint32_t port = 0; absl::SimpleAtoi(text, &port)) ports.insert(port);
  }
  return ports;
}

absl::Status CheckExists(const std::string& name, uint32_t port) {
  const std::set<std::string> names = ListFolder(DeviceFolder());
  if (!names.contains(name)) {
    return absl::NotFoundError(absl::StrCat(
        "there is no RDMA device ", Quote(name), "; ",
        names.empty() ? "this host has none, so load its driver or use a soft device such as "
                        "soft:127.0.0.1"
                      : "names match exactly, and this host has " + absl::StrJoin(names, ", ")));
  }
  if (const std::set<uint32_t> ports = ListPorts(name); !ports.contains(port)) {
    return absl::NotFoundError(
        absl::StrCat(name, " has no port ", port, "; choose from: ", absl::StrJoin(ports, ", ")));
  }
  return absl::OkStatus();
}

// Returns the device's folder in the kernel's list of user-space interfaces.
absl::StatusOr<Path> CheckDeviceNode(const std::string& name) {
  const Path interfaces = "/sys/class/infiniband_verbs";
  for (const std::string& interface : ListFolder(interfaces)) {
    if (ReadLine(interfaces / interface / "ibdev") != name) continue;
    const std::string node = "/dev/infiniband/" + interface;
    const os::Descriptor opened(open(node.c_str(), O_RDWR | O_CLOEXEC));
    if (opened.valid()) return interfaces / interface;
    const int error = errno;
    if (error == ENOENT) {
      return absl::FailedPreconditionError(absl::StrCat(
          name, " has no device node ", node,
          "; give a container `--device /dev/infiniband`, or turn off systemd's PrivateDevices"));
    }
    if (error == EACCES || error == EPERM) {
      return absl::PermissionDeniedError(absl::StrCat(
          "no permission to open ", node, " of ", name,
          "; let the daemon's user read and write it (the udev rules of package rdma-core do), and "
          "under systemd set `DeviceAllow=char-infiniband_verbs rw`"));
    }
    return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", node, " of ", name));
  }
  return absl::FailedPreconditionError(
      absl::StrCat(name, " has no interface to user space; run `modprobe ib_uverbs`"));
}

// The devices for which libibverbs has a provider.
class DeviceList {
 public:
  bool valid() const { return devices_ != nullptr; }

  ibv_device* Find(const std::string& name) const {
    for (ibv_device** device = devices_.get(); valid() && *device != nullptr; ++device) {
      if (ibv_get_device_name(*device) == name) return *device;
    }
    return nullptr;
  }

 private:
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices_{
      ibv_get_device_list(nullptr), ibv_free_device_list};
};

absl::StatusOr<Owned<ibv_context>> OpenWithProvider(const std::string& name,
                                                    const Path& interface) {
  // Before the first registration. Only older kernels need it.
  static std::once_flag fork_safety;
  std::call_once(fork_safety, [] {
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  });

  const DeviceList devices;
  if (ibv_device* device = devices.Find(name)) {
    auto [context, error] = Create(ibv_open_device, device);
    if (error != 0) return absl::ErrnoToStatus(error, "cannot open " + name);
    return std::move(context);
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "libibverbs has no provider for ", name, " at kernel ABI version ",
      ReadLine(interface / "abi_version"),
      "; install ibverbs-providers, or the version of it that matches the kernel driver"));
}

absl::Status CheckQueuePairs(ibv_context& context, const std::string& name) {
  const auto refuse = [&](const char* reason) {
    return absl::UnimplementedError(
        absl::StrCat(name, reason, "; use another device, or soft:INTERFACE on its network"));
  };
  // This leaves out iWARP, which connects through rdma_cm.
  if (context.device->transport_type != IBV_TRANSPORT_IB && !IsEfa(context)) {
    return refuse(" is neither RoCE nor InfiniBand, so it has no standard UD or RC queue pairs");
  }
  // RC first, so that a daemon which is to use no UD never makes such a queue pair.
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
    RDMAD_ASSIGN_OR_RETURN(const bool offered, Offers(context, type));
    if (offered) return absl::OkStatus();
  }
  return refuse(" offers neither UD nor RC queue pairs to user space (MANA needs rdma-core 53)");
}

// Without a context, sysfs still names them, but perhaps those of other namespaces too.
std::vector<std::string> ListNetdevs(ibv_context* context, const std::string& name, uint32_t port) {
  std::set<std::string> netdevs;
  if (context == nullptr) {
    const Path slots = DeviceFolder(name) / absl::StrCat("ports/", port, "/gid_attrs/ndevs");
    for (const std::string& slot : ListFolder(slots)) netdevs.insert(ReadLine(slots / slot));
  } else if (const auto state = ReadPortState(*context, port); state.ok()) {
    for (const GidEntry& entry : state->gids.entries) netdevs.insert(entry.netdev);
  }
  netdevs.erase("");
  return {netdevs.begin(), netdevs.end()};
}

absl::StatusOr<Owned<ibv_context>> OpenInSteps(const std::string& name, uint32_t port,
                                               Obstacle& obstacle) {
  obstacle = Obstacle::kNoDevice;
  RDMAD_RETURN_IF_ERROR(CheckExists(name, port));

  const absl::StatusOr<Path> interface = CheckDeviceNode(name);
  const bool denied = absl::IsPermissionDenied(interface.status());
  obstacle = denied ? Obstacle::kNoPermission : Obstacle::kNoDeviceNode;
  RDMAD_RETURN_IF_ERROR(interface.status());

  obstacle = Obstacle::kNoProvider;
  RDMAD_ASSIGN_OR_RETURN(Owned<ibv_context> context, OpenWithProvider(name, *interface));
  if (ibv_device_attr model{}; ibv_query_device(context.get(), &model) == 0) {
    RDMAD_RETURN_IF_ERROR(CheckProvider(name, model.vendor_id, model.vendor_part_id));
  }

  const absl::Status pairs = CheckQueuePairs(*context, name);
  obstacle = absl::IsUnimplemented(pairs) ? Obstacle::kNoQueuePairs : Obstacle::kOther;
  RDMAD_RETURN_IF_ERROR(pairs);
  obstacle = Obstacle::kNone;
  return context;
}

}  // namespace

absl::StatusOr<bool> Offers(ibv_context& context, ibv_qp_type type) {
  const std::string name = ibv_get_device_name(context.device);
  const auto [pd, pd_error] = Create(ibv_alloc_pd, &context);
  if (pd_error != 0) return absl::ErrnoToStatus(pd_error, "cannot make a PD on " + name);
  const auto [cq, cq_error] = Create(ibv_create_cq, &context, 2, nullptr, nullptr, 0);
  if (cq_error != 0) return PinningError(cq_error, "cannot make a completion queue on " + name);
  ibv_qp_init_attr attributes{.send_cq = cq.get(),
                              .recv_cq = cq.get(),
                              .cap = {.max_send_wr = 1,
                                      .max_recv_wr = 1,
                                      .max_send_sge = 1,
                                      .max_recv_sge = type == IBV_QPT_UD ? 2U : 1U},
                              .qp_type = type};
  const int error = Create(ibv_create_qp, pd.get(), &attributes).error;
  if (error == EOPNOTSUPP || error == EINVAL || error == ENOSYS) return false;
  if (error != 0) return PinningError(error, "cannot make a queue pair on " + name);
  return true;
}

absl::StatusOr<Owned<ibv_context>> OpenContext(const std::string& name, uint32_t port) {
  Obstacle ignored = Obstacle::kNone;
  return OpenInSteps(name, port, ignored);
}

absl::StatusOr<PortState> TryPort(const std::string& name, uint32_t port, Obstacle& obstacle) {
  RDMAD_ASSIGN_OR_RETURN(const Owned<ibv_context> context, OpenInSteps(name, port, obstacle));
  absl::StatusOr<PortState> state = ReadPortState(*context, port);
  if (!state.ok()) obstacle = Obstacle::kOther;
  return state;
}

bool IsBeingRemoved(const std::string& name) {
  const DeviceList devices;
  return devices.valid() && devices.Find(name) == nullptr;
}

int NumaNode(const std::string& name) {
  int node = 0;
  return absl::SimpleAtoi(ReadLine(DeviceFolder(name) / "device/numa_node"), &node) ? node : -1;
}

uint8_t PortTrafficClass(const std::string& name, uint32_t port) {
  // NVIDIA's driver forces the first on all traffic. The second is what rdma_cm users get.
  const std::string forced =
      ReadLine(DeviceFolder(name) / absl::StrCat("tc/", port, "/traffic_class"));
  const std::string usual = ReadLine(Path("/sys/kernel/config/rdma_cm") / name /
                                     absl::StrCat("ports/", port, "/default_roce_tos"));
  for (absl::string_view text : {forced, usual}) {
    absl::ConsumePrefix(&text, "Global tclass=");
    if (uint32_t value = 0; absl::SimpleAtoi(text, &value) && value <= UINT8_MAX) return value;
  }
  return 0;
}

uint32_t PortSpeedMbps(const std::string& name, uint32_t port) {
  // As in "400 Gb/sec (4X NDR)". The kernel knows speeds that our libibverbs may not.
  const std::string rate = ReadLine(DeviceFolder(name) / absl::StrCat("ports/", port, "/rate"));
  double gigabits = 0;
  return absl::SimpleAtod(rate.substr(0, rate.find(' ')), &gigabits) && gigabits > 0
             ? static_cast<uint32_t>(gigabits * 1000)
             : 0;
}

std::string AdapterDriver(const std::string& name) {
  // Soft-RoCE names its netdev here. On some kernels its `device` is that netdev's adapter.
  if (!ReadLine(DeviceFolder(name) / "parent").empty()) return "";
  std::error_code error;
  return std::filesystem::read_symlink(DeviceFolder(name) / "device/driver", error).filename();
}

}  // namespace verbs

std::set<std::string> ListVerbsDevices() { return verbs::ListFolder(verbs::DeviceFolder()); }

std::vector<VerbsPort> ListVerbsPorts() {
  std::vector<VerbsPort> ports;
  for (const std::string& name : ListVerbsDevices()) {
    std::set<uint32_t> numbers = verbs::ListPorts(name);
    if (numbers.empty()) numbers.insert(1);  // Listed as unusable, so that it is not overlooked.
    for (const uint32_t port : numbers) {
      const auto context = verbs::OpenContext(name, port);
      ports.push_back({name, port,
                       verbs::ListNetdevs(context.ok() ? context->get() : nullptr, name, port),
                       verbs::NumaNode(name), context.status()});
    }
  }
  return ports;
}

}  // namespace rdmad::device
