#include "server/options.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <climits>
#include <iostream>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"
#include "dataplane/os/cpus.h"
#include "dataplane/os/run_directory.h"

namespace rdmad::server {
namespace {

constexpr int kWrongUsage = 2;

struct Texts {
  std::optional<std::string> cpus;
  std::string lease = "10";
  std::string spin = std::to_string(os::kDefaultSpin.count());
};

// The kernel takes any bytes as a host name, and starts with "(none)".
std::string DefaultNodeName() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return ValidateName("node name", host.data()).ok() ? host.data() : "localhost";
}

absl::Status Complete(const Texts& texts, Options& options) {
  if (const absl::Status status = ValidateName("node name", options.node); !status.ok()) {
    return absl::InvalidArgumentError(std::string(status.message()) + ", and set it with --node");
  }
  if (texts.cpus) {
    RDMAD_ASSIGN_OR_RETURN(options.cpus, os::ParseCpuList(*texts.cpus));
  }
  double lease = 0;
  if (!absl::SimpleAtod(texts.lease, &lease) || !(lease >= 1 && lease <= 3600)) {
    return absl::InvalidArgumentError("--lease " + Quote(texts.lease) +
                                      " is out of range; give 1 to 3600 seconds");
  }
  options.lease = std::chrono::milliseconds(static_cast<int64_t>(lease * 1000));
  if (uint32_t spin = 0; absl::SimpleAtoi(texts.spin, &spin)) {
    options.spin = std::chrono::microseconds(spin);
  } else if (absl::EqualsIgnoreCase(texts.spin, "always")) {
    options.spin = os::Clock::duration::max();
  } else {
    return absl::InvalidArgumentError("--spin " + Quote(texts.spin) +
                                      " is not a time; give whole microseconds, or \"always\"");
  }
  return absl::OkStatus();
}

}  // namespace

std::variant<Options, int> ParseOptions(int argc, char** argv) {
  Options options{.node = DefaultNodeName(), .run_directory = os::DaemonRunDirectory()};
  Texts texts;
  CLI::App app("Owns this host's RDMA devices, and serves them to applications.", "rdmad");
  app.set_version_flag("--version", "rdmad " RDMAD_VERSION);
  app.add_option("--node", options.node, "This daemon's name in the directory")
      ->type_name("NAME")
      ->capture_default_str();
  app.add_option("--run-dir", options.run_directory, "Where its lock file and sockets go")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--device", options.devices,
                 "rxe0, mlx5_0:1, netdev=eth0, soft:127.0.0.2 or soft:eth0; repeatable.\n"
                 "Default: every RDMA port, or soft:127.0.0.1 if the host has no RDMA device")
      ->type_name("SPEC")
      ->allow_extra_args(false);
  app.add_option("--cpus", texts.cpus,
                 "One pinned engine for each, as in 2,4-5. Default: one, near the device")
      ->type_name("LIST");
  app.add_option("--directory", options.directory,
                 "unix:DIR/admin.sock of the daemon that holds it. Default: this one does")
      ->type_name("WHERE");
  app.add_option("--lease", texts.lease, "How long its members outlive it if it is killed")
      ->type_name("SECONDS")
      ->capture_default_str();
  app.add_option("--spin", texts.spin, "How long an idle engine polls before it sleeps")
      ->type_name("MICROSECONDS|always")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::cerr << "rdmad: " << Quote(error.what()) << "; `rdmad --help` lists the flags\n";
    return kWrongUsage;
  }
  if (const absl::Status status = Complete(texts, options); !status.ok()) {
    std::cerr << "rdmad: " << status.message() << '\n';
    return kWrongUsage;
  }
  return options;
}

}  // namespace rdmad::server
