// status, devices and address.
#include <algorithm>
#include <map>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/support/input.h"
#include "common/address/gid_table_text.h"
#include "common/doctor/gid_report.h"
#include "rdmad/addresses.h"

namespace rdmad::cli {
namespace {

constexpr size_t kMaxTableMebibytes = 16;

Record NonZero(const google::protobuf::Map<std::string, uint64_t>& values) {
  Record record;
  for (const auto& [name, value] : std::map<std::string, uint64_t>(values.begin(), values.end())) {
    if (value != 0) record.Add(name, value);
  }
  return record;
}

absl::Status CheckReady(const Client& client, const v1::DaemonStatus& status) {
  if (!status.directory_problem().empty())
    return absl::UnavailableError("not ready: " + status.directory_problem());
  RDMAD_ASSIGN_OR_RETURN(const v1::ListDevicesResponse ports,
                         client.Call(&v1::Admin::Stub::ListDevices, v1::ListDevicesRequest()));
  if (std::ranges::any_of(ports.devices(), &v1::Device::usable)) return absl::OkStatus();
  return absl::UnavailableError("not ready: no port can be used; `rdmactl devices` says why");
}

absl::Status ShowStatus(const Context& context, bool only_if_ready) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  RDMAD_ASSIGN_OR_RETURN(const v1::DaemonStatus status,
                         client.Call(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest()));
  if (only_if_ready) RDMAD_RETURN_IF_ERROR(CheckReady(client, status));
  if (context.json()) return context.Print(Record(status));

  Record summary;
  summary.Add("node", status.node())
      .Add("version", status.version())
      .Add("pid", status.pid())
      .Add("uptime_seconds", status.uptime_seconds())
      .Add("directory", status.directory());
  const auto add_if_set = [&](const char* key, const std::string& value) {
    if (!value.empty()) summary.Add(key, value);
  };
  add_if_set("directory_problem", status.directory_problem());
  add_if_set("listen", status.listen());
  add_if_set("certificate_expires", status.certificate_expires());
  add_if_set("certificate_problem", status.certificate_problem());
  add_if_set("config_problem", status.config_problem());
  Listing engines = context.NewListing({"index", "cpu", "queue_pairs", "active_queue_pairs"});
  for (const v1::DaemonStatus::Engine& engine : status.engines()) engines.Add(Record(engine));
  return context.Print(summary.Add("engines", engines)
                           .Add("objects", NonZero(status.objects()))
                           .Add("counters", NonZero(status.counters())));
}

struct DevicesArguments {
  bool explain = false;
  std::string peer;
  std::string from;
};

// The choice of a GID for each port, whether it comes from a daemon or from a file.
class Choices {
 public:
  explicit Choices(const Context& context) : context_(context), listing_(context.NewListing({})) {}

  void Add(const std::string& port, const v1::Device& device) {
    Listing gids = context_.NewListing({"index", "gid", "protocol", "netdev", "chosen", "reason"});
    const v1::Device::Gid* chosen = nullptr;
    for (const v1::Device::Gid& gid : device.gids()) {
      gids.Add(Record(gid));
      if (gid.chosen()) chosen = &gid;
    }
    Record choice;
    choice.Add("port", port);
    if (chosen != nullptr) {
      any_fits_ = true;
      choice.Add("index", chosen->index()).Add("gid", chosen->gid());
    } else {
      problems_.push_back(device.problem());
      choice.AddNull("index").AddNull("gid");
    }
    if (context_.json() || !device.problem().empty()) choice.Add("problem", device.problem());
    const std::vector<std::string> warnings(device.warnings().begin(), device.warnings().end());
    if (context_.json() || !warnings.empty()) choice.Add("warnings", warnings);
    choice.Add("gids", gids);
    listing_.Add(choice);
    blocks_.push_back(choice.Text());
  }

  const Listing& listing() const { return listing_; }
  std::string Text() const { return absl::StrJoin(blocks_, "\n"); }

  absl::Status Verdict() const {
    if (any_fits_) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        "no GID fits: ", problems_.empty() ? "there is no device" : problems_.front()));
  }

 private:
  const Context& context_;
  Listing listing_;
  std::vector<std::string> blocks_;
  std::vector<std::string> problems_;
  bool any_fits_ = false;
};

v1::Device ToDevice(const GidChoice& choice) {
  v1::Device device;
  device.set_problem(std::string(choice.chosen.status().message()));
  doctor::AddVerdicts(choice, device);
  return device;
}

absl::Status JudgeSavedTables(const Context& context, const std::string& path,
                              const std::optional<Address>& peer) {
  RDMAD_ASSIGN_OR_RETURN(const std::vector<GidTable> tables,
                         ParseFile(path, kMaxTableMebibytes, ParseGidTables));
  GidQuery query;
  if (peer) query = {.peer = peer->gid, .peer_protocol = peer->protocol};
  Choices choices(context);
  for (const GidTable& table : tables) {
    choices.Add(table.port_name, ToDevice(ChooseGid(table, query)));
  }
  RDMAD_RETURN_IF_ERROR(context.json() ? context.Print("choices", choices.listing())
                                       : Write(choices.Text()));
  return choices.Verdict();
}

absl::Status ListDevices(const Context& context, const DevicesArguments& arguments) {
  std::optional<Address> peer;
  if (!arguments.peer.empty()) {
    RDMAD_ASSIGN_OR_RETURN(peer, ParseLabelledAddress(arguments.peer));
  }
  if (!arguments.from.empty()) return JudgeSavedTables(context, arguments.from, peer);

  v1::ListDevicesRequest request;
  if (peer) *request.mutable_peer() = ToMessage(*peer);
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  RDMAD_ASSIGN_OR_RETURN(const v1::ListDevicesResponse response,
                         client.Call(&v1::Admin::Stub::ListDevices, request));
  Listing devices = context.NewListing(
      {"name", "port", "kind", "hardware", "link_layer", "mtu", "gid", "usable", "problem"},
      {"link", "rail", "speed_mbps", "traffic_class", "sl"});
  Choices choices(context);
  for (const v1::Device& device : response.devices()) {
    devices.Add(Record(device));
    choices.Add(absl::StrCat(device.name(), ":", device.port()), device);
  }
  if (!arguments.explain) {
    RDMAD_RETURN_IF_ERROR(context.Print("devices", devices));
  } else if (context.json()) {
    RDMAD_RETURN_IF_ERROR(
        context.Print(Record().Add("devices", devices).Add("choices", choices.listing())));
  } else {
    RDMAD_RETURN_IF_ERROR(Write(absl::StrCat(devices.Render(), "\n", choices.Text())));
  }
  return arguments.explain || peer ? choices.Verdict() : absl::OkStatus();
}

absl::Status ShowAddress(const Context& context, const std::vector<std::string>& words) {
  RDMAD_ASSIGN_OR_RETURN(const Address address, ParseLabelledAddress(absl::StrJoin(words, " ")));
  return context.Print(Record(ToMessage(address)).Add("text", ToString(address)));
}

}  // namespace

void AddHostCommands(Command root, const Context& context) {
  const Command status = root.Add("status", "Show the daemon's engines, objects and counters");
  const auto ready = std::make_shared<bool>(false);
  status.Flag("--ready", *ready, "Fail unless a port and the directory can be used");
  status.Run([&context, ready] { return ShowStatus(context, *ready); });

  const Command devices = root.Add("devices", "List the devices, and the GID chosen on each port");
  auto arguments = std::make_shared<DevicesArguments>();
  devices.Flag("--explain", arguments->explain, "Say why each GID won or lost");
  devices.Text("--peer", arguments->peer, "Choose the GIDs for reaching this IP address or GID");
  devices.Text("--from", arguments->from,
               "Judge a file with the output of `show_gids` or `ibv_devinfo -v`; needs no daemon");
  devices.Run([&context, arguments] { return ListDevices(context, *arguments); });

  const Command parse = root.Add("address", "Work with addresses; needs no daemon")
                            .Add("parse", "Read an address as any common RDMA tool prints it");
  auto words = std::make_shared<std::vector<std::string>>();
  parse.Texts("TEXT", *words, "Such as 192.0.2.10,qpn=0x1a3, or a line of ibv_ud_pingpong's")
      .Required();
  parse.Run([&context, words] { return ShowAddress(context, *words); });
}

}  // namespace rdmad::cli
