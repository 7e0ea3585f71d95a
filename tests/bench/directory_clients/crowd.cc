// Daemons without devices or servers: all that they do with the directory is the real code.
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <condition_variable>
#include <latch>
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

// Counts the daemons that see all of the crowd now.
class Agreement {
 public:
  explicit Agreement(size_t size) : size_(size) {}

  directory::Watcher NewWatcher() {
    return [this, names = absl::flat_hash_set<std::string>()](const auto& update) mutable {
      const bool was_whole = names.size() == size_;
      if (update->snapshot) names.clear();
      for (const directory::Change& change : update->changes) {
        if (change.kind == directory::Change::Kind::kLeft) {
          names.erase(change.member.name);
        } else if (change.member.name.starts_with(kNodePrefix)) {
          names.insert(change.member.name);
        }
      }
      if (was_whole == (names.size() == size_)) return;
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
        absl::StrCat("only ", whole_, " daemons see all the others"));
  }

 private:
  const size_t size_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t whole_ = 0;
  absl::Status failure_;
};

// Returns only on failure.
absl::Status RunSimulatedDaemon(const std::string& where, const std::string& node,
                                const std::shared_ptr<tls::WatchedFiles>& files,
                                Agreement& agreement) {
  RDMAD_ASSIGN_OR_RETURN(const auto host,
                         rpc::DirectoryHost::Create(where, node, directory::kDefaultLeasePeriod,
                                                    {.tls = files, .etcd_tls = files}));
  const auto watch = host->directory().Subscribe(directory::kNodesGroup, agreement.NewWatcher());
  RDMAD_ASSIGN_OR_RETURN(Address address, ParseAddress("198.51.100.1,qpn=17"));
  address.incarnation = NewIncarnation();
  while (!host->directory().ClaimNode({node, address}).ok())
    std::this_thread::sleep_for(kClaimRetry);
  for (;;) pause();
}

}  // namespace

absl::StatusOr<double> ColdStart(const std::string& where, const std::string& certificates,
                                 size_t count) {
  spdlog::set_level(spdlog::level::err);  // Standard output is for the figure.
  tls::RedirectGrpcLog(nullptr);
  os::RaiseSoftLimits();

  const auto agreement = std::make_shared<Agreement>(count);
  const auto go = std::make_shared<std::latch>(1);
  for (size_t number = 0; number < count; ++number) {
    const std::string node = absl::StrCat(kNodePrefix, number);
    const std::string folder = absl::StrCat(certificates, "/", node);
    RDMAD_ASSIGN_OR_RETURN(const tls::Files loaded, tls::LoadFiles(folder));
    std::thread([=, files = std::make_shared<tls::WatchedFiles>(folder, loaded)] {
      go->wait();
      agreement->Fail(RunSimulatedDaemon(where, node, files, *agreement));
    }).detach();
  }
  const auto start = std::chrono::steady_clock::now();
  go->count_down();
  RDMAD_RETURN_IF_ERROR(agreement->Wait());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace rdmad::bench
