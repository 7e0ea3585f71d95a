// Daemons without devices or servers: all that they do with the directory is the real code.
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/os/limits.h"
#include "common/tls/connection.h"
#include "server/rpc/directory_host.h"
#include "tests/bench/directory_clients/measures.h"

namespace rdmad::bench {
namespace {

constexpr char kNodePrefix[] = "node-";
constexpr std::chrono::milliseconds kClaimRetry{250};  // As a daemon's.
constexpr std::chrono::seconds kColdStartLimit{170};
// Real daemons would each have a host of their own for their handshakes.
constexpr size_t kStartingAtOnce = 500;

// Counts the daemons that see all of their group now.
class Agreement {
 public:
  Agreement(size_t size, size_t group_size) : size_(size), group_size_(group_size) {}

  directory::Watcher NewWatcher() {
    return [this, names = absl::flat_hash_set<std::string>()](const auto& update) mutable {
      const bool was_whole = names.size() == group_size_;
      if (update->snapshot) names.clear();
      for (const directory::Change& change : update->changes) {
        if (change.kind == directory::Change::Kind::kLeft) {
          names.erase(change.member.name);
        } else if (change.member.name.starts_with(kNodePrefix)) {
          names.insert(change.member.name);
        }
      }
      if (was_whole == (names.size() == group_size_)) return;
      const std::lock_guard lock(mutex_);
      whole_ = was_whole ? whole_ - 1 : whole_ + 1;
      changed_.notify_one();
    };
  }

  void Fail(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
    changed_.notify_one();
  }

  absl::Status Wait() {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, kColdStartLimit,
                          [&] { return whole_ == size_ || !failure_.ok(); })) {
      return failure_;
    }
    return absl::DeadlineExceededError(
        absl::StrCat("only ", whole_, " daemons see all of their group"));
  }

 private:
  const size_t size_;
  const size_t group_size_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t whole_ = 0;
  absl::Status failure_;
};

// The daemon stays until the process ends.
absl::Status StartSimulatedDaemon(const std::string& where, const std::string& node,
                                  const std::string& group, std::chrono::seconds lease,
                                  const std::shared_ptr<tls::WatchedFiles>& files,
                                  Agreement& agreement) {
  RDMAD_ASSIGN_OR_RETURN(
      auto host, rpc::DirectoryHost::Create(where, node, lease, {.tls = files, .etcd_tls = files}));
  directory::Directory& directory = host.release()->directory();
  std::ignore = directory.Subscribe(group, agreement.NewWatcher()).release();
  RDMAD_ASSIGN_OR_RETURN(Address address, ParseAddress("198.51.100.1,qpn=17"));
  address.incarnation = NewIncarnation();
  const directory::Member member{node, address};
  while (!directory.ClaimNode(member).ok()) std::this_thread::sleep_for(kClaimRetry);
  while (group != directory::kNodesGroup && !directory.Join(group, {&member, 1}).front().ok())
    std::this_thread::sleep_for(kClaimRetry);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<double> ColdStart(const std::string& where, const std::string& certificates,
                                 size_t count, size_t group_size, std::chrono::seconds lease) {
  spdlog::set_level(spdlog::level::err);  // Standard output is for the figure.
  tls::RedirectGrpcLog(nullptr);
  os::RaiseSoftLimits();

  const auto agreement = std::make_shared<Agreement>(count, group_size);
  std::vector<std::shared_ptr<tls::WatchedFiles>> files;
  for (size_t number = 0; number < count; ++number) {
    const std::string folder = absl::StrCat(certificates, "/", kNodePrefix, number);
    RDMAD_ASSIGN_OR_RETURN(const tls::Files loaded, tls::LoadFiles(folder));
    files.push_back(std::make_shared<tls::WatchedFiles>(folder, loaded));
  }
  const auto start = std::chrono::steady_clock::now();
  for (size_t first = 0; first < kStartingAtOnce; ++first) {
    std::thread([=] {
      for (size_t number = first; number < count; number += kStartingAtOnce) {
        const std::string group = group_size == count ? directory::kNodesGroup
                                                      : absl::StrCat("job-", number / group_size);
        agreement->Fail(StartSimulatedDaemon(where, absl::StrCat(kNodePrefix, number), group, lease,
                                             files[number], *agreement));
      }
    }).detach();
  }
  RDMAD_RETURN_IF_ERROR(agreement->Wait());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace rdmad::bench
