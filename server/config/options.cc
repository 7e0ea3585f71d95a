#include "server/config/options.h"

#include <grp.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/address/gid.h"
#include "common/address/pasted_text.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/os/cpus.h"
#include "common/os/run_directory.h"
#include "dataplane/device/selection/selection.h"
#include "server/certificates.h"
#include "server/directory/etcd/urls.h"
#include "server/fabric/background_probes.h"
#include "server/logging.h"
#include "server/port_finder.h"
#include "server/ports/ports.h"
#include "server/rpc/directory_host.h"
#include "server/rpc/directory_location.h"
#include "server/rpc/listener.h"
#include "server/run_directory_lock.h"

namespace rdmad::server {
namespace {

constexpr int kCannotStart = 1;
constexpr int kWrongUsage = 2;

// Each value by its key in the config file. One from a flag has no origin.
class Settings {
 public:
  Settings() = default;
  explicit Settings(std::map<std::string, config::Setting> flags) : values_(std::move(flags)) {}

  const std::map<std::string, config::Setting>& values() const { return values_; }

  void AddFlag(CLI::App& app, const std::string& key, const char* type, const std::string& help) {
    app.add_option_function<std::string>(
           "--" + absl::StrReplaceAll(key, {{"_", "-"}}),
           [this, key](const std::string& text) { values_[key].texts = {text}; }, help)
        ->type_name(type);
  }

  void AddRepeatable(CLI::App& app, const std::string& flag, const std::string& key,
                     const char* type, const std::string& help) {
    app.add_option_function<std::vector<std::string>>(
           flag, [this, key](const std::vector<std::string>& texts) { values_[key].texts = texts; },
           help)
        ->type_name(type)
        ->allow_extra_args(false);
  }

  // Flags win.
  void AddFile(std::map<std::string, config::Setting> settings) { values_.merge(settings); }

  bool Has(const std::string& key) const { return values_.contains(key); }
  std::vector<std::string> Texts(const std::string& key) const {
    return Has(key) ? values_.at(key).texts : std::vector<std::string>();
  }
  std::string Text(const std::string& key, const std::string& otherwise = "") const {
    return Has(key) ? values_.at(key).texts.front() : otherwise;
  }

  // Says where in the file the value at fault is.
  absl::Status Blame(const std::string& key, const absl::Status& status) const {
    if (status.ok() || !Has(key) || values_.at(key).origin.empty()) return status;
    return {status.code(), values_.at(key).origin + ": " + std::string(status.message())};
  }
  template <typename Value>
  absl::StatusOr<Value> Blame(const std::string& key, absl::StatusOr<Value> result) const {
    RDMAD_RETURN_IF_ERROR(Blame(key, result.status()));
    return result;
  }

 private:
  std::map<std::string, config::Setting> values_;
};

// The kernel takes any bytes as a host name, and starts with "(none)".
std::string DefaultNodeName() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return ValidateName("node name", host.data()).ok() ? host.data() : "localhost";
}

absl::StatusOr<std::chrono::milliseconds> ParseLease(const std::string& text) {
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 1 && seconds <= 3600)) {
    return absl::InvalidArgumentError("--lease " + Quote(text) +
                                      " is out of range; give 1 to 3600 seconds");
  }
  return std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
}

absl::StatusOr<os::Clock::duration> ParseSpin(const std::string& text) {
  if (uint32_t spin = 0; absl::SimpleAtoi(text, &spin)) {
    return os::Clock::duration(std::chrono::microseconds(spin));
  }
  if (absl::EqualsIgnoreCase(text, "always")) return os::Clock::duration::max();
  return absl::InvalidArgumentError("--spin " + Quote(text) +
                                    " is not a time; give whole microseconds, or \"always\"");
}

absl::StatusOr<device::LinkMode> ParseLink(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "auto") return device::LinkMode::kAuto;
  if (word == "ud") return device::LinkMode::kUd;
  if (word == "rc") return device::LinkMode::kRc;
  return absl::InvalidArgumentError("--link " + Quote(text) + " is unknown; give auto, ud or rc");
}

absl::StatusOr<size_t> ParseRcLinks(const std::string& text) {
  if (size_t links = 0; absl::SimpleAtoi(text, &links) && links >= 2 && links <= 4096) return links;
  return absl::InvalidArgumentError("--rc-links " + Quote(text) +
                                    " is out of range; give 2 to 4096");
}

bool IsThisHost(const tls::HostPort& where) {
  const absl::StatusOr<Gid> address = ParseGid(where.host);
  return address.ok() ? address->IsLoopback() : absl::EqualsIgnoreCase(where.host, "localhost");
}

// Decimal, or hex after 0x. Unset if the key is.
absl::StatusOr<std::optional<uint32_t>> ReadNumber(const Settings& settings, const std::string& key,
                                                   uint32_t max) {
  if (!settings.Has(key)) return std::nullopt;
  const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(settings.Text(key)));
  const std::optional<uint64_t> number =
      text.starts_with("0x") ? ParseDigits(text.substr(2), 16) : ParseDigits(text, 10);
  if (number && *number <= max) return *number;
  return settings.Blame(
      key, absl::InvalidArgumentError(absl::StrCat("--", absl::StrReplaceAll(key, {{"_", "-"}}),
                                                   " ", Quote(text), " is out of range; give 0 to ",
                                                   max, ", or that in hex after 0x")));
}

absl::StatusOr<bool> ParseRelaxedOrdering(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "on" || word == "off") return word == "on";
  if (word != "auto")
    return absl::InvalidArgumentError("--relaxed-ordering " + Quote(text) +
                                      " is unknown; give auto, on or off");
    // It is known to help on AMD's processors, and has been reported to hurt on others.
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

absl::Status ReadDeviceSettings(const Settings& settings, device::Options& options) {
  RDMAD_ASSIGN_OR_RETURN(options.link,
                         settings.Blame("link", ParseLink(settings.Text("link", "auto"))));
  RDMAD_ASSIGN_OR_RETURN(options.traffic_class, ReadNumber(settings, "traffic_class", UINT8_MAX));
  RDMAD_ASSIGN_OR_RETURN(const auto level, ReadNumber(settings, "service_level", kMaxServiceLevel));
  options.service_level = level.value_or(0);
  RDMAD_ASSIGN_OR_RETURN(options.pkey, ReadNumber(settings, "pkey", UINT16_MAX));
  if ((options.pkey.value_or(kDefaultPkey) & 0x7fff) == 0) {
    return settings.Blame("pkey",
                          absl::InvalidArgumentError(
                              "--pkey " + Quote(settings.Text("pkey")) +
                              " names no partition; give a key such as 0x8001, or leave it out"));
  }
  RDMAD_ASSIGN_OR_RETURN(options.relaxed_ordering,
                         settings.Blame("relaxed_ordering", ParseRelaxedOrdering(settings.Text(
                                                                "relaxed_ordering", "auto"))));
  return absl::OkStatus();
}

absl::StatusOr<gid_t> ParseGroup(const std::string& text) {
  if (gid_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  group entry{};
  group* found = nullptr;
  std::vector<char> strings(1 << 20);
  getgrnam_r(text.c_str(), &entry, strings.data(), strings.size(), &found);
  if (found != nullptr) return found->gr_gid;
  return absl::InvalidArgumentError("--client-group " + Quote(text) +
                                    " is unknown; give a group's name or number");
}

absl::StatusOr<mode_t> ParseMode(const std::string& text) {
  const std::optional<uint64_t> mode =
      ParseDigits(text.starts_with("0o") ? text.substr(2) : text, 8);
  if (mode && *mode <= 0777) return *mode;
  return absl::InvalidArgumentError("--client-mode " + Quote(text) +
                                    " is no mode; give it in octal, as in 0660 or 0666");
}

absl::Status ReadClientDirectory(const Settings& settings, Options& options) {
  options.client_directory = settings.Text("client_dir");
  RDMAD_RETURN_IF_ERROR(
      settings.Blame("client_dir", CheckRunDirectory(options.client_directory, "--client-dir")));
  for (const std::string key : {"client_group", "client_mode"}) {
    if (!settings.Has(key) || !options.client_directory.empty()) continue;
    return settings.Blame(
        key, absl::InvalidArgumentError("`" + key +
                                        "` is for the sockets in --client-dir; give that too"));
  }
  if (settings.Has("client_group")) {
    RDMAD_ASSIGN_OR_RETURN(
        options.client_group,
        settings.Blame("client_group", ParseGroup(settings.Text("client_group"))));
  }
  RDMAD_ASSIGN_OR_RETURN(
      options.client_mode,
      settings.Blame("client_mode", ParseMode(settings.Text("client_mode", "0660"))));
  return absl::OkStatus();
}

absl::Status ReadEngineSettings(const Settings& settings, Options& options) {
  options.run_directory = settings.Text("run_dir", os::DaemonRunDirectory());
  options.devices = settings.Texts("devices");
  if (settings.Has("cpus")) {
    RDMAD_ASSIGN_OR_RETURN(options.cpus,
                           settings.Blame("cpus", os::ParseCpuList(settings.Text("cpus"))));
  }
  RDMAD_RETURN_IF_ERROR(ReadDeviceSettings(settings, options.device));
  const std::string links = settings.Text("rc_links", std::to_string(resources::Limits().rc_links));
  RDMAD_ASSIGN_OR_RETURN(options.limits.rc_links, settings.Blame("rc_links", ParseRcLinks(links)));
  RDMAD_ASSIGN_OR_RETURN(options.limits.quotas,
                         settings.Blame("quotas", access::ParseQuotas(settings.Texts("quotas"))));
  const std::string spin = settings.Text("spin", std::to_string(os::kDefaultSpin.count()));
  RDMAD_ASSIGN_OR_RETURN(options.spin, settings.Blame("spin", ParseSpin(spin)));
  return absl::OkStatus();
}

// Ports come and go, but a rail that `devices` does not name never will.
absl::Status CheckRails(const config::Declarations& objects,
                        const std::vector<device::SelectedDevice>& selection) {
  for (const auto& [id, object] : objects) {
    const std::string device = object.Text("device");
    const auto on_rail = [&](const device::SelectedDevice& each) {
      return resources::NamesRail(device, each.rail);
    };
    if (absl::StartsWithIgnoreCase(device, "rail=") &&
        std::none_of(selection.begin(), selection.end(), on_rail)) {
      return absl::InvalidArgumentError(object.origin + ", key \"device\": no port has " +
                                        Quote(device) + "; add it to a value of `devices`");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckDevices(const Settings& settings, const Options& options) {
  const auto selection = SelectPresent(options.devices);
  if (!selection.ok()) {
    return settings.Blame("devices", absl::FailedPreconditionError(selection.status().message()));
  }
  for (const device::SelectedDevice& each : *selection) {
    if (each.soft.empty() || options.device.link != device::LinkMode::kRc) continue;
    return settings.Blame("link",
                          absl::InvalidArgumentError("--link rc needs an RDMA device, and " +
                                                     Quote("soft:" + each.soft) +
                                                     " cannot do without UD; leave --link out"));
  }
  return CheckRails(options.objects, *selection);
}

// What a start finds out only by trying. A running daemon may hold the ports, so that passes.
absl::Status CheckHost(const Settings& settings, const Options& options) {
  RDMAD_RETURN_IF_ERROR(settings.Blame("run_dir", CheckRunDirectory(options.run_directory)));
  for (const int cpu : options.cpus) {
    absl::Status pinned;
    std::thread([&] { pinned = os::PinThread(pthread_self(), cpu); }).join();
    RDMAD_RETURN_IF_ERROR(settings.Blame("cpus", pinned));
  }
  for (const auto& [key, where] :
       {std::pair("listen", options.listen), {"metrics", options.metrics}}) {
    const absl::Status bound =
        where ? rpc::ListenOnTcp(*where, std::string("--") + key).status() : absl::OkStatus();
    if (!absl::IsAlreadyExists(bound)) RDMAD_RETURN_IF_ERROR(settings.Blame(key, bound));
  }
  return absl::OkStatus();
}

absl::Status ReadEtcdSettings(const Settings& settings, const std::string& urls, Options& options) {
  RDMAD_ASSIGN_OR_RETURN(const etcd::Urls cluster,
                         settings.Blame("directory", etcd::ParseUrls(urls)));
  RDMAD_RETURN_IF_ERROR(settings.Blame("etcd_prefix", etcd::Validate({urls, options.etcd_prefix})));
  options.reaches_other_hosts |=
      !std::all_of(cluster.members.begin(), cluster.members.end(), IsThisHost);
  if (!cluster.https) return absl::OkStatus();
  if (const std::string folder = settings.Text("etcd_tls_dir"); !folder.empty()) {
    RDMAD_ASSIGN_OR_RETURN(options.etcd_tls,
                           settings.Blame("etcd_tls_dir", WatchTlsDirectory(folder)));
    return absl::OkStatus();
  }
  // If etcd trusted the authority of --tls-dir, any client's certificate could write any key.
  return settings.Blame(
      "directory",
      absl::InvalidArgumentError(
          "etcd over https needs a certificate; give --etcd-tls-dir a folder with ca.crt, tls.crt "
          "and tls.key, from an authority other than that of --tls-dir"));
}

absl::Status ReadNetworkSettings(const Settings& settings, Options& options) {
  using Kind = rpc::DirectoryLocation::Kind;
  options.directory = std::string(absl::StripAsciiWhitespace(settings.Text("directory")));
  options.tls_directory = settings.Text("tls_dir");
  options.etcd_tls_directory = settings.Text("etcd_tls_dir");
  options.etcd_prefix = settings.Text("etcd_prefix", etcd::Options().prefix);
  RDMAD_ASSIGN_OR_RETURN(
      options.lease,
      settings.Blame("lease",
                     ParseLease(settings.Text(
                         "lease", std::to_string(directory::kDefaultLeasePeriod.count())))));
  RDMAD_ASSIGN_OR_RETURN(
      const rpc::DirectoryLocation location,
      settings.Blame("directory", rpc::ParseDirectoryLocation(options.directory)));
  if (const std::string folder = settings.Text("tls_dir"); !folder.empty()) {
    RDMAD_ASSIGN_OR_RETURN(options.tls, settings.Blame("tls_dir", WatchTlsDirectory(folder)));
  }
  if (const std::string listen = settings.Text("listen"); !listen.empty()) {
    RDMAD_ASSIGN_OR_RETURN(options.listen,
                           settings.Blame("listen", tls::ParseHostPort("--listen", listen)));
    if (options.tls == nullptr) return settings.Blame("listen", rpc::NeedsTls("--listen"));
    options.reaches_other_hosts = !IsThisHost(*options.listen);
  }
  if (const std::string metrics = settings.Text("metrics"); !metrics.empty()) {
    RDMAD_ASSIGN_OR_RETURN(options.metrics,
                           settings.Blame("metrics", tls::ParseHostPort("--metrics", metrics)));
  }
  RDMAD_ASSIGN_OR_RETURN(const auto peers,
                         ReadNumber(settings, "probe_peers", fabric::kMaxBackgroundPeers));
  options.probe_peers = peers.value_or(0);
  if (location.kind == Kind::kEtcd) return ReadEtcdSettings(settings, location.rest, options);
  if (location.kind != Kind::kTcp) return absl::OkStatus();
  options.dials_directory = true;
  options.reaches_other_hosts |= !IsThisHost(location.address);
  if (options.tls != nullptr) return absl::OkStatus();
  return settings.Blame("directory", rpc::NeedsTls("--directory " + Quote(options.directory)));
}

absl::Status ReadNodeName(const Settings& settings, Options& options) {
  options.node = settings.Text("node", DefaultNodeName());
  if (const absl::Status status = ValidateName("node name", options.node); !status.ok()) {
    return settings.Blame("node", absl::InvalidArgumentError(std::string(status.message()) +
                                                             ", and set it with --node"));
  }
  if (options.tls == nullptr) return absl::OkStatus();
  RDMAD_ASSIGN_OR_RETURN(const tls::Identity identity,
                         settings.Blame("tls_dir", DaemonIdentity(*options.tls)));
  if (!settings.Has("node")) options.node = identity.name;
  if (!options.dials_directory) return absl::OkStatus();
  return settings.Blame("node", CheckCertifiedName(identity, options.node));
}

absl::Status CheckFollowedGroups(const Options& options) {
  const access::GroupRules rules(options.node, options.groups);
  for (const auto& [id, object] : options.objects) {
    const std::string group = object.Text("follow");
    if (group.empty()) continue;
    if (const absl::Status status = rules.CheckNode(options.node, group); !status.ok()) {
      return absl::InvalidArgumentError(object.origin +
                                        ", key \"follow\": " + std::string(status.message()));
    }
  }
  return absl::OkStatus();
}

// Empty if there is none.
std::string KeyThatNeedsRestart(const Options& a, const Options& b) {
  const auto listen = [](const Options& each) { return each.listen ? ToString(*each.listen) : ""; };
  // A certificate can name the node, so `tls_dir` comes before `node`.
  const std::pair<const char*, bool> unchanged[] = {
      {"tls_dir", a.tls_directory == b.tls_directory},
      {"node", a.node == b.node},
      {"run_dir", a.run_directory == b.run_directory},
      {"client_dir", a.client_directory == b.client_directory},
      {"client_group", a.client_group == b.client_group},
      {"client_mode", a.client_mode == b.client_mode},
      {"devices", a.devices == b.devices},
      {"cpus", a.cpus == b.cpus},
      {"directory", a.directory == b.directory},
      {"lease", a.lease == b.lease},
      {"link", a.device.link == b.device.link},
      {"traffic_class", a.device.traffic_class == b.device.traffic_class},
      {"service_level", a.device.service_level == b.device.service_level},
      {"pkey", a.device.pkey == b.device.pkey},
      {"relaxed_ordering", a.device.relaxed_ordering == b.device.relaxed_ordering},
      {"rc_links", a.limits.rc_links == b.limits.rc_links},
      {"quotas", a.limits.quotas == b.limits.quotas},
      {"spin", a.spin == b.spin},
      {"listen", listen(a) == listen(b)},
      {"etcd_prefix", a.etcd_prefix == b.etcd_prefix},
      {"etcd_tls_dir", a.etcd_tls_directory == b.etcd_tls_directory}};
  for (const auto& [key, same] : unchanged) {
    if (!same) return key;
  }
  return "";
}

absl::Status Complete(const std::optional<std::string>& file, Settings& settings,
                      Options& options) {
  options.flags = settings.values();
  if (file) {
    RDMAD_ASSIGN_OR_RETURN(config::Config config, config::Load(*file));
    settings.AddFile(std::move(config.settings));
    options.groups = std::move(config.groups);
    options.objects = std::move(config.objects);
  }
  RDMAD_RETURN_IF_ERROR(ReadNetworkSettings(settings, options));
  RDMAD_RETURN_IF_ERROR(ReadNodeName(settings, options));
  RDMAD_RETURN_IF_ERROR(CheckFollowedGroups(options));
  RDMAD_RETURN_IF_ERROR(ReadClientDirectory(settings, options));
  return ReadEngineSettings(settings, options);
}

void AddFlags(CLI::App& app, Settings& settings) {
  settings.AddFlag(app, "node", "NAME",
                   "This daemon's name. Default: its certificate's, or else " + DefaultNodeName());
  settings.AddFlag(app, "run_dir", "DIR",
                   "Where its lock file and sockets go. Default: " + os::DaemonRunDirectory());
  settings.AddFlag(app, "client_dir", "DIR",
                   "Also serve client.sock and attach.sock there, for containers to mount");
  settings.AddFlag(app, "client_group", "GROUP", "The group of those two. Default: the daemon's");
  settings.AddFlag(app, "client_mode", "MODE", "Their mode, in octal. Default: 0660");
  settings.AddRepeatable(
      app, "--device", "devices", "SPEC",
      "rxe0, mlx5_0:1, netdev=eth0, soft:127.0.0.2 or soft:eth0, and optionally\n"
      ",rail=LABEL; repeatable.\n"
      "Default: every RDMA port, or soft:127.0.0.1 if the host has no RDMA device");
  settings.AddFlag(app, "link", "auto|ud|rc",
                   "The kinds of queue pair to use. Default: auto, all that a port has");
  settings.AddFlag(app, "traffic_class", "N",
                   "For all its traffic; four times the DSCP. Default: each port's own, or 0");
  settings.AddFlag(app, "service_level", "N", "For all its traffic. Default: 0");
  settings.AddFlag(app, "pkey", "N",
                   "The partition, as in 0x8001. Default: the first with full membership");
  settings.AddFlag(app, "relaxed_ordering", "auto|on|off",
                   "For an adapter's writes to memory. Default: auto, on with AMD's processors");
  settings.AddFlag(app, "rc_links", "N",
                   "The most RC links of an engine on a port. Default: " +
                       std::to_string(resources::Limits().rc_links));
  settings.AddRepeatable(app, "--quota", "quotas", "NAME=AMOUNT",
                         "For each uid and certificate: pinned_bytes, endpoints, vector_entries,\n"
                         "address_handles, sessions, objects, grants, groups, members, watches\n"
                         "or descriptors; repeatable");
  settings.AddFlag(app, "cpus", "LIST",
                   "One pinned engine for each, as in 2,4-5.\n"
                   "Default: one on each NUMA node that has a port");
  settings.AddFlag(app, "listen", "HOST:PORT",
                   "Also serve TCP there, with mutual TLS. Default: Unix sockets only");
  settings.AddFlag(app, "metrics", "HOST:PORT",
                   "Serve Prometheus metrics there, over plain HTTP. Default: off");
  settings.AddFlag(app, "probe_peers", "N",
                   "Probe N other nodes all the time, for the metrics; 4 is enough. Default: 0");
  settings.AddFlag(app, "tls_dir", "DIR", "Holds ca.crt, tls.crt and tls.key");
  settings.AddFlag(app, "directory", "WHERE",
                   "HOST:PORT or unix:DIR/admin.sock of the daemon that holds it, or\n"
                   "etcd:URL,URL... Default: this daemon holds it");
  settings.AddFlag(app, "etcd_prefix", "PREFIX",
                   "Starts every key in etcd. Default: " + etcd::Options().prefix);
  settings.AddFlag(app, "etcd_tls_dir", "DIR", "The same, for etcd over https, which needs it");
  settings.AddFlag(app, "lease", "SECONDS",
                   "How long its members outlive it if it is killed. Default: 10");
  settings.AddFlag(app, "spin", "MICROSECONDS|always",
                   "How long an idle engine polls before it sleeps. Default: " +
                       std::to_string(os::kDefaultSpin.count()));
}

}  // namespace

std::variant<Options, int> ParseOptions(int argc, char** argv) {
  Options options;
  Settings settings;
  std::optional<std::string> file;
  CLI::App app("Owns this host's RDMA devices, and serves them to applications.", "rdmad");
  app.set_version_flag("--version", "rdmad " RDMAD_VERSION);
  app.add_option("--config", file, "A TOML file with group rules, objects, and a key for each flag")
      ->type_name("FILE");
  std::string default_file;
  app.add_option("--default-config", default_file, "Read if it exists and there is no --config")
      ->type_name("FILE");
  app.add_flag("--check-config", options.check_only,
               "Check the flags, the file and the certificates, and exit");
  app.add_flag("--take-over", options.take_over,
               "Take over from the daemon in the run directory, if one runs there");
  options.arguments.assign(argv, argv + argc);
  AddFlags(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    ReportFailure(Quote(error.what()) + "; `rdmad --help` lists the flags");
    return kWrongUsage;
  }
  options.file_is_required = file.has_value();
  // One that cannot be read is an error, lest the daemon run without its rules.
  if (!file && (::access(default_file.c_str(), F_OK) == 0 || errno != ENOENT)) file = default_file;
  options.file = file.value_or(default_file);
  absl::Status status = Complete(file, settings, options);
  if (status.ok()) status = CheckDevices(settings, options);
  if (status.ok() && options.check_only) status = CheckHost(settings, options);
  if (!status.ok()) {
    ReportFailure(std::string(status.message()));
    return absl::IsInvalidArgument(status) ? kWrongUsage : kCannotStart;
  }
  return options;
}

absl::Status CheckNextStart(const Options& running) {
  Options next;
  Settings settings(running.flags);
  RDMAD_RETURN_IF_ERROR(Complete(running.file, settings, next));
  RDMAD_RETURN_IF_ERROR(CheckDevices(settings, next));
  return CheckHost(settings, next);
}

absl::StatusOr<Options> Reread(const Options& running) {
  if (running.file.empty()) {
    return absl::FailedPreconditionError(
        "the daemon has no config file; restart it with --config FILE");
  }
  // A pipe would now read as an empty file, which drops every rule.
  if (std::error_code error; std::filesystem::is_other(running.file, error)) {
    return absl::FailedPreconditionError(
        "config " + Quote(running.file) +
        " cannot be read twice; restart the daemon with --config and a regular file");
  }
  Options next;
  Settings settings(running.flags);
  RDMAD_RETURN_IF_ERROR(Complete(running.file, settings, next));
  const std::string key = KeyThatNeedsRestart(running, next);
  if (key.empty()) return next;
  const char* remedy = key == "node" || key == "run_dir"
                           ? "a restart; put it back, or restart the daemon"
                           : "a restart or an upgrade; put it back, or run `rdmactl upgrade`";
  return settings.Blame(
      key,
      absl::FailedPreconditionError(absl::StrCat(
          "`", key, "` differs from what the daemon started with, and changes only at ", remedy)));
}

}  // namespace rdmad::server
