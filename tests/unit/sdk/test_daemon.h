#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "rdmad/client.h"

namespace rdmad {

// Only a failing test waits this long.
inline Deadline Patiently() { return After(std::chrono::seconds(30)); }

inline bool Eventually(const std::function<bool()>& condition) {
  for (const Deadline deadline = Patiently(); !condition();) {
    if (Deadline::clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

// ThreadSanitizer ends a child of fork() that starts a thread, as any that opens an endpoint does.
#ifdef _GLIBCXX_TSAN  // Our build undefines __SANITIZE_THREAD__.
inline constexpr bool kChildrenCanOpen = false;
#else
inline constexpr bool kChildrenCanOpen = true;
#endif

inline bool OtherThreadsSleep() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (thread.path().filename() == std::to_string(gettid())) continue;
    std::string stat;
    std::getline(std::ifstream(thread.path() / "stat"), stat);
    if (stat.find(") S ") == std::string::npos) return false;
  }
  return true;
}

// What `check` will return in a child of fork(). AddressSanitizer's allocator stays locked in the
// child if another thread was inside it, so the caller forks, and only once the others sleep.
inline std::future<bool> StartChild(const std::function<bool()>& check) {
  EXPECT_TRUE(Eventually(OtherThreadsSleep));
  const pid_t child = fork();
  // An exception must not carry the child on into the parent's tests.
  if (child == 0) [&]() noexcept { _exit(check() ? 0 : 1); }();
  return std::async(std::launch::async, [child] {
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  });
}

inline bool InChild(const std::function<bool()>& check) { return StartChild(check).get(); }

// A real rdmad on a soft device of its own.
class TestDaemon {
 public:
  explicit TestDaemon(const std::string& node, const TestDaemon* directory = nullptr,
                      const std::vector<std::string>& flags = {})
      : node_(node) {
    EXPECT_NE(mkdtemp(run_directory_.data()), nullptr);
    std::random_device random;
    std::string device = "soft:127";
    for (int i = 0; i < 3; ++i) device += "." + std::to_string(2 + random() % 250);
    words_ = {RDMAD_PROGRAM, "--node", node, "--device", device, "--run-dir", run_directory_};
    if (directory != nullptr) {
      words_.push_back("--directory=unix:" + directory->run_directory_ + "/admin.sock");
    }
    words_.insert(words_.end(), flags.begin(), flags.end());
    Start();
  }

  // Also starts it again after Stop.
  void Start() {
    std::vector<char*> arguments(words_.size() + 1);
    for (size_t i = 0; i < words_.size(); ++i) arguments[i] = words_[i].data();
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::signal(SIGXFSZ, SIG_IGN);  // For LimitFileSize.
      execv(arguments[0], arguments.data());
      _exit(127);
    }
    v1::ResolveRequest self;
    self.set_group("nodes");
    self.set_name(node_);
    EXPECT_TRUE(Eventually([&] {
      const auto client = Client::Connect({.run_directory = run_directory_, .session = false});
      return client.ok() && client->Call(&v1::Directory::Stub::Resolve, self).ok();
    }));
  }

  void HandOver() {
    const pid_t predecessor = pid_;
    words_.emplace_back("--take-over");
    Start();
    words_.pop_back();
    int status = -1;
    EXPECT_TRUE(Eventually([&] { return waitpid(predecessor, &status, WNOHANG) != 0; }));
    EXPECT_EQ(status, 0);
  }

  ~TestDaemon() {
    Stop(SIGKILL);
    std::filesystem::remove_all(run_directory_);
  }

  void Stop(int signal) {
    if (pid_ <= 0) return;
    kill(pid_, signal);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

  void Suspend() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void Continue() const { kill(pid_, SIGCONT); }

  void LimitFileSize(rlim_t bytes) const {
    const rlimit limit{bytes, bytes};
    EXPECT_EQ(prlimit(pid_, RLIMIT_FSIZE, &limit, nullptr), 0);
  }

  Client Connect() const { return Client::Connect({.run_directory = run_directory_}).value(); }

  v1::DaemonStatus Status() const {
    return Client::Connect({.run_directory = run_directory_, .session = false})
        ->Call(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest())
        .value();
  }

  const std::string& run_directory() const { return run_directory_; }

 private:
  std::string node_;
  std::vector<std::string> words_;
  std::string run_directory_ = "/tmp/rdmad-test-XXXXXX";
  pid_t pid_ = 0;
};

}  // namespace rdmad
