#include "server/fabric/background_port.h"

#include "absl/strings/str_cat.h"
#include "dataplane/probe/limits.h"
#include "server/fabric/measurements.h"

namespace rdmad::fabric {
namespace {

// Those that `mesh` takes by default, so that it finds the same faults.
constexpr size_t kBackgroundPaths = 16;
constexpr std::chrono::minutes kBetweenLossReports{1};

}  // namespace

absl::StatusOr<std::unique_ptr<BackgroundPort>> BackgroundPort::Open(
    resources::Resources& resources, endpoints::Endpoints& endpoints, const resources::Path& path,
    probe::PingTotals& totals) {
  probe::Layout layout = probe::GeneratorLayout(/*messages=*/false, /*stream=*/false,
                                                path.address.mtu, path.address.mtu);
  layout.signal_all = true;
  RDMAD_ASSIGN_OR_RETURN(auto endpoint,
                         endpoints::ProbeEndpoint::Open(resources, endpoints, path, layout));
  return std::unique_ptr<BackgroundPort>(
      new BackgroundPort(resources, path, std::move(endpoint), totals));
}

BackgroundPort::BackgroundPort(resources::Resources& resources, const resources::Path& path,
                               std::unique_ptr<endpoints::ProbeEndpoint> endpoint,
                               probe::PingTotals& totals)
    : resources_(resources),
      name_(resources::PortName(path.device)),
      address_(path.address),
      endpoint_(std::move(endpoint)),
      pinger_(endpoint_->MakeStation()),
      totals_(totals) {
  endpoint_->Start(
      [this] { return pinger_.Poll() ? engine::Activity::kWorked : engine::Activity::kIdle; });
}

BackgroundPort::~BackgroundPort() {
  endpoint_->Stop();
  totals_.peers = totals_.silent_peers = 0;
}

bool BackgroundPort::NextRound() {
  if (links_.empty()) return false;
  bool has_losses = false;
  endpoint_->Call([&] {
    pinger_.NextRound(totals_);
    has_losses = pinger_.has_losses();
  });
  return has_losses || totals_.silent_peers != 0;
}

absl::Status BackgroundPort::Follow(const Responders& responders, const OnProbeLoss& on_loss) {
  totals_.silent_peers = 0;
  for (auto next = links_.begin(); next != links_.end();) {
    const auto each = next++;
    Link& link = each->second;
    const auto listed = responders.find(each->first);
    if (listed != responders.end() && listed->second == link.responder) {
      CountLosses(each->first, link, on_loss);
      continue;
    }
    endpoint_->Call([&] { pinger_.RemoveLink(link.id); });
    RemoveEntries(link);
    links_.erase(each);
  }
  absl::Status status;
  for (const auto& [node, responder] : responders) {
    if (!links_.contains(node)) status.Update(AddLink(node, responder));
  }
  totals_.peers = links_.size();
  return status;
}

absl::Status BackgroundPort::AddLink(const std::string& node, const Address& responder) {
  std::vector<resources::NewEntry> entries(kBackgroundPaths, {.address = responder});
  for (size_t path = 0; path < entries.size(); ++path) {
    entries[path].flow_label = FlowLabelOfPath(path);
  }
  RDMAD_ASSIGN_OR_RETURN(const auto results,
                         resources_.addresses().Insert(endpoints::ProbeEndpoint::kCaller,
                                                       endpoint_->vector(), entries));
  absl::Status status;
  std::vector<uint64_t> paths;
  for (const auto& result : results) {
    status.Update(result.status());
    if (result.ok()) paths.push_back(result->id);
  }
  Link link{.responder = responder, .entries = {paths.begin(), paths.end()}};
  if (!status.ok()) {
    RemoveEntries(link);
    return status;
  }
  const uint32_t full_size = probe::MaxSize(/*messages=*/false, "", address_.mtu, responder.mtu);
  endpoint_->Call([&] { link.id = pinger_.AddLink(std::move(paths), full_size); });
  links_[node] = std::move(link);
  return absl::OkStatus();
}

void BackgroundPort::RemoveEntries(const Link& link) {
  resources_.addresses()
      .Remove(endpoints::ProbeEndpoint::kCaller, endpoint_->vector(), link.entries)
      .IgnoreError();  // Nobody else can have removed them.
}

void BackgroundPort::CountLosses(const std::string& node, Link& link, const OnProbeLoss& on_loss) {
  probe::Pinger::Losses losses;
  endpoint_->Call([&] { losses = pinger_.TakeLosses(link.id); });
  const auto [small, full] = losses.count;
  totals_.lost[0] += small;
  totals_.lost[1] += full;
  totals_.silent_peers += losses.silent ? 1 : 0;
  const auto now = std::chrono::steady_clock::now();
  if (small + full == 0 || now < link.next_report) return;
  link.next_report = now + kBetweenLossReports;
  on_loss(node, absl::StrCat(small, " small and ", full, " full-size probes from ", name_, " to ",
                             ToIpString(link.responder.gid), " got no answer; `rdmactl ping ", node,
                             " --paths 16` finds the cause"));
}

}  // namespace rdmad::fabric
