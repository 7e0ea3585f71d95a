#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/directory/etcd/cluster.h"
#include "server/directory/etcd/etcd_backend.h"
#include "server/directory/etcd/record.h"
#include "server/directory/etcd/transactions.h"
#include "tests/unit/directory/helpers.h"

namespace rdmad::etcd {

// Debian's etcd on a random loopback address. Its log is shown if the test fails.
class TestEtcd {
 public:
  explicit TestEtcd(size_t members = 1) : pids_(members) {
    grpc_init();  // See DirectoryHost::Create.
    std::filesystem::create_directory(folder_);
    Start();
  }

  ~TestEtcd() {
    Stop();
    if (testing::Test::HasFailure()) std::cerr << std::ifstream(folder_ + "/log").rdbuf();
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  // Starts the members that are not running, and waits until all answer.
  void Start() {
    for (size_t member = 0; member < pids_.size(); ++member) {
      if (pids_[member] == 0) pids_[member] = Spawn(member);
    }
    for (size_t member = 0; member < pids_.size(); ++member) {
      Cluster alone(ParseUrls(url(member)).value(), nullptr);
      const bool answers = directory::Eventually([&] {
        return alone.Call<wire::RangeResponse>(kRangeMethod, GetKey("any").range(), kRenewal).ok();
      });
      if (!answers) throw std::runtime_error("etcd does not start; install etcd-server");
    }
    client_ = std::make_unique<Cluster>(ParseUrls(urls()).value(), nullptr);
  }

  void Kill(size_t member) {
    if (pids_[member] == 0) return;
    kill(pids_[member], SIGKILL);
    waitpid(std::exchange(pids_[member], 0), nullptr, 0);
  }
  void Stop() {
    for (size_t member = 0; member < pids_.size(); ++member) Kill(member);
  }
  void Freeze(size_t member) {
    kill(pids_[member], SIGSTOP);
    waitpid(pids_[member], nullptr, WUNTRACED);
  }
  void Thaw(size_t member) { kill(pids_[member], SIGCONT); }

  std::string data(size_t member = 0) const { return absl::StrCat(folder_, "/", member); }
  std::string url(size_t member) const { return absl::StrCat(origin_, port_ + member); }
  std::string urls() const {
    std::string all;
    for (size_t member = 0; member < pids_.size(); ++member) all += url(member) + ",";
    return all;
  }

  std::unique_ptr<directory::Backend> Connect(const std::string& prefix = "/rdmad/") const {
    return NewBackend({urls(), prefix}).value();
  }

  // These go behind the back end's back.
  void Apply(const wire::Operation& operation) {
    wire::TxnRequest request;
    *request.add_success() = operation;
    client_->Call<wire::TxnResponse>(kTxnMethod, request, kLargeCall).value();
  }
  wire::RangeResponse Get(const std::string& key, const std::string& end = "") {
    wire::RangeRequest request;
    request.set_key(key);
    request.set_range_end(end);
    return client_->Call<wire::RangeResponse>(kRangeMethod, request, kLargeCall).value();
  }
  int64_t revision() { return Get("any").header().revision(); }
  void Compact() {
    wire::LeaseRequest request;  // It has the same shape: one number.
    request.set_id(revision());
    client_->Call<wire::TxnResponse>("/etcdserverpb.KV/Compact", request, kLargeCall).value();
  }

  static std::string Key(const std::string& name, const std::string& group = "g") {
    return Keys::Under("/rdmad/").value().Member(group, name);
  }

 private:
  std::string peer(size_t member) const { return absl::StrCat(origin_, port_ + 10 + member); }

  pid_t Spawn(size_t member) const {
    std::vector<std::string> everyone;
    everyone.reserve(pids_.size());
    for (size_t i = 0; i < pids_.size(); ++i) everyone.push_back(absl::StrCat(i, "=", peer(i)));
    std::vector<std::string> words = {
        "/usr/bin/etcd",
        absl::StrCat("--name=", member),
        "--data-dir=" + data(member),
        "--listen-client-urls=" + url(member),
        "--advertise-client-urls=" + url(member),
        "--listen-peer-urls=" + peer(member),
        "--initial-advertise-peer-urls=" + peer(member),
        "--initial-cluster=" + absl::StrJoin(everyone, ","),
        "--heartbeat-interval=" + std::string(pids_.size() == 1 ? "10" : "50"),
        "--election-timeout=" + std::string(pids_.size() == 1 ? "50" : "500"),
        "--unsafe-no-fsync"};
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    const std::string log = folder_ + "/log";
    const pid_t pid = fork();
    if (pid < 0) throw std::runtime_error("cannot start etcd");
    if (pid > 0) return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    execve(arguments.front(), arguments.data(), &arguments.back());  // With no environment.
    _exit(1);
  }

  const uint64_t random_ = NewIncarnation();
  const std::string folder_ = absl::StrCat("/tmp/rdmad-test-etcd-", random_);
  const std::string origin_ =
      absl::StrCat("http://127.", 1 + random_ % 250, ".", (random_ >> 8) % 256, ".",
                   1 + (random_ >> 16) % 250, ":");
  const size_t port_ = 10'000 + (random_ >> 32) % 20'000;
  std::vector<pid_t> pids_;
  std::unique_ptr<Cluster> client_;
};

}  // namespace rdmad::etcd
