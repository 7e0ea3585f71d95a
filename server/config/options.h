#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/config/config.h"
#include "common/os/spin_wait.h"
#include "common/tls/connection.h"
#include "dataplane/device/device.h"
#include "server/access/group_rules.h"
#include "server/ports/limits.h"

namespace rdmad::server {

struct Options {
  bool check_only = false;
  bool take_over = false;
  std::vector<std::string> arguments;  // As they were given.
  std::string file;                    // A default one may not exist yet.
  bool file_is_required = false;
  std::map<std::string, config::Setting> flags;  // By key.
  std::string node;
  std::string run_directory;
  std::string client_directory;  // Empty for none. The next two are for its sockets.
  std::optional<gid_t> client_group;
  mode_t client_mode = 0660;
  std::vector<std::string> devices;  // Empty: every RDMA port, or else the soft device on loopback.
  std::vector<int> cpus;             // Empty: one on each NUMA node that has a port.
  std::string directory;             // Empty: this daemon holds it.
  std::chrono::milliseconds lease{};
  os::Clock::duration spin{};
  device::Options device;
  resources::Limits limits;
  std::optional<tls::HostPort> listen;
  std::optional<tls::HostPort> metrics;
  uint32_t probe_peers = 0;
  std::shared_ptr<tls::WatchedFiles> tls;       // Null without --tls-dir.
  std::shared_ptr<tls::WatchedFiles> etcd_tls;  // Null unless etcd is reached by https.
  std::string tls_directory;
  std::string etcd_tls_directory;
  std::string etcd_prefix;
  std::vector<access::GroupRule> groups;
  config::Declarations objects;
  bool dials_directory = false;      // Over TCP, where its certificate must bear its name.
  bool reaches_other_hosts = false;  // It listens on or dials an address that is not loopback.
};

// From the flags, the config file and the TLS directories. Gives the exit status instead, having
// printed help, the version or an error.
std::variant<Options, int> ParseOptions(int argc, char** argv);

// Reads the file again, under the same flags. Fails if a setting that needs a restart differs.
absl::StatusOr<Options> Reread(const Options& running);

// What --check-config would say now, under the same flags.
absl::Status CheckNextStart(const Options& running);

}  // namespace rdmad::server
