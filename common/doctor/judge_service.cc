// The daemon as one of a cluster: its certificates, directory, reach and counters.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/doctor/judge.h"

namespace rdmad::doctor {
namespace {

constexpr absl::Duration kRenewalNotice = absl::Hours(14 * 24);

struct Symptom {
  const char* counter;
  const char* remedy;
};

// Duplicates and packets of ended streams are part of normal work, and are left out.
constexpr Symptom kSymptoms[] = {
    {"drop_bad_icrc", "packets are changed on the way; look for NAT or a bad link"},
    {"drop_bad_qkey", "a sender uses another Q_Key; give it the receiver's whole address"},
    {"drop_bad_pkey", "a sender is in another partition; give both ends one P_Key"},
    {"drop_bad_qpn", "a sender uses a queue pair that has gone; have it follow the group"},
    {"drop_bad_length", "a sender's packets are too long or cut short; compare the ends' MTUs"},
    {"drop_bad_opcode", "something sends other than UD to this port; find it with tcpdump"},
    {"drop_wrong_destination", "a switch floods other hosts' packets here; check its MAC table"},
    {"drop_no_receive_buffer", "a receiver falls behind; post more receives, or use messages"},
    {"drop_socket_overflow", "raise the sysctl net.core.rmem_max, and restart the daemon"},
    {"drop_malformed", "something other than rdmad uses the transport's Q_Key; find and stop it"},
    {"drop_wire_version", "a peer runs another release; find it with `rdmactl doctor --cluster`"},
    {"drop_stray_connection", "something other than rdmad connects to the soft device's TCP port"},
    {"tcp_unreachable", "large messages take UDP and are slower; open the device's TCP port too"},
    {"packets_lost", "find the path that loses them with `rdmactl mesh`"},
    {"failovers", "a pair of ports has stopped passing packets; the daemon's log names it"},
    {"paths_narrowed", "a switch port's MTU is below the hosts'; the daemon's log names the path"},
    {"peer_timeouts", "a peer died or cannot be reached; find it with `rdmactl mesh`"},
    {"queue_resets", "the device halted a queue pair; see `rdmactl events` and `dmesg`"},
    {"ring_violations", "a client corrupted its rings; the daemon's log names it"},
};

void JudgeCertificate(const Certificate& certificate, absl::Time now, v1::DoctorReport& report) {
  const Check check(report, "certificate", certificate.folder);
  const std::string renew =
      "replace its files, as with `rdmactl cert issue`, which needs no restart; `rdmactl cert "
      "show` gives the authority's dates too";
  if (!certificate.problem.ok()) return check.Explain(kFailure, certificate.problem, renew);
  const std::string date =
      absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", certificate.expires, absl::UTCTimeZone());
  if (certificate.expires <= now) return check.Fail("expired at " + date, renew);
  if (certificate.expires - now < kRenewalNotice) {
    return check.Warn("expires soon, at " + date, renew);
  }
  check.Pass("valid until " + date);
}

void JudgeDirectory(const Daemon& daemon, v1::DoctorReport& report) {
  const Check directory(report, "directory");
  const Check registration(report, "registration");
  if (!daemon.directory_health.ok()) {
    directory.Explain(kFailure, daemon.directory_health,
                      "check that it runs, and that --directory names it");
    return registration.Skip("the directory cannot be reached");
  }
  directory.Pass(daemon.directory.empty() ? "held by this daemon"
                                          : "reachable at " + Quote(daemon.directory));
  if (daemon.registration.ok()) {
    return registration.Pass(absl::StrCat("in the group `nodes`, which has ", daemon.nodes));
  }
  if (!absl::IsNotFound(daemon.registration)) {
    return registration.Explain(kFailure, daemon.registration, "see the daemon's log");
  }
  registration.Fail("this node is not in the group `nodes`, so it answers no ping",
                    "it needs a usable port and a name of its own; the daemon's log says which");
}

void JudgeReach(const Facts& facts, const Daemon& daemon, v1::DoctorReport& report) {
  size_t usable = 0;
  size_t loopback = 0;
  for (const Port& port : facts.ports) {
    const std::optional<GidEntry> source = Source(port);
    usable += source ? 1 : 0;
    loopback += source && source->gid.IsLoopback() ? 1 : 0;
  }
  if (usable == 0 || loopback < usable) return;
  const Check check(report, "loopback");
  if (!daemon.reaches_other_hosts) return check.Pass("its ports reach this host only");
  check.Warn("the daemon is set up for other hosts, but none can reach its ports on loopback",
             "give --device an RDMA port or soft:INTERFACE");
}

void JudgeCounters(const Daemon& daemon, v1::DoctorReport& report) {
  bool any = false;
  for (const Symptom& symptom : kSymptoms) {
    const auto count = daemon.counters.find(symptom.counter);
    if (count == daemon.counters.end() || count->second == 0) continue;
    any = true;
    Check(report, "counters", symptom.counter)
        .Warn(absl::StrCat(count->second, " since the daemon started"), symptom.remedy);
  }
  if (!any) Check(report, "counters").Pass("no drop, loss or reset since the daemon started");
}

}  // namespace

void JudgeService(const Facts& facts, v1::DoctorReport& report) {
  for (const Certificate& each : facts.certificates) JudgeCertificate(each, facts.now, report);
  if (facts.certificates.empty()) Check(report, "certificate").Skip("no TLS directory is set");
  if (!facts.daemon) {
    Check(report, "directory").Skip("only a running daemon connects to it");
    return Check(report, "counters").Skip("only a running daemon has them");
  }
  if (const std::string& problem = facts.daemon->config_problem; !problem.empty()) {
    Check(report, "config")
        .Fail(problem, "correct the file and reload, or else restart the daemon");
  }
  JudgeDirectory(*facts.daemon, report);
  JudgeReach(facts, *facts.daemon, report);
  JudgeCounters(*facts.daemon, report);
}

}  // namespace rdmad::doctor
