#pragma once

#include <sys/mman.h>

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/rings/attach.h"
#include "sdk/core/error.h"
#include "sdk/core/lineage.h"

namespace rdmad::core {

class Monitor;

struct Unmapper {
  void operator()(std::byte* memory) const noexcept { munmap(memory, size); }
  size_t size = 0;
};
using Mapping = std::unique_ptr<std::byte, Unmapper>;

struct Reply {
  // Fails if this process could not take that many descriptors.
  Error CheckDescriptors(size_t count) const;
  // Maps the file that is its `index`th descriptor.
  Error Map(size_t index, size_t bytes, Mapping& mapping) const;
  template <typename Layout>
  Layout Body() const {
    Layout layout;
    body.copy(reinterpret_cast<char*>(&layout), sizeof layout);
    return layout;
  }

  Error error;
  rings::AttachReply head;
  std::string body;
  std::vector<os::Descriptor> descriptors;
};

// Where rdmactl would look.
std::string DefaultRunDirectory();
// No error if a daemon runs there that this user may use.
Error CheckDaemon(const std::string& run_directory);

// One connection to attach.sock. Safe from any thread. It ends when it is destroyed.
class Session : public std::enable_shared_from_this<Session> {
 public:
  // Runs once, on the progress thread and with no lock held.
  using Callback = std::function<void(Reply&)>;

  // These three do not wait for the daemon's greeting. If it refuses, so does every request.
  static Error Connect(const std::string& run_directory, std::shared_ptr<Session>& session);
  // The one that this process shares for that directory.
  static Error Shared(const std::string& run_directory, std::shared_ptr<Session>& session);
  // For a socket that is connected already, and does not block.
  static Error Adopt(os::Descriptor socket, std::shared_ptr<Session>& session);
  ~Session();

  void Request(rings::AttachRequest request, Callback callback = nullptr,
               std::span<const std::byte> body = {}, os::Descriptor file = {});
  // The monitor is resumed when the session ends. Its own socket may not tell it, since the other
  // ends of its direct rings keep that open.
  void WakeAtEnd(std::weak_ptr<Monitor> monitor);
  // These two wait up to 30 s.
  Reply Call(const rings::AttachRequest& request);
  Error AwaitGreeting();

  // Makes no system call, and so lags a moment behind Check.
  bool ended() const { return ended_.load(std::memory_order_relaxed); }
  Error Check() const;
  // Why it has ended, for one that has.
  Error EndError() const;
  void Close();

  bool inherited() const { return lineage_.inherited(); }
  int descriptor() const { return socket_.get(); }
  const std::string& run_directory() const { return run_directory_; }
  // After the greeting.
  const char* token() const { return token_.c_str(); }

 private:
  struct Unsent {
    uint64_t id;
    std::string packet;
    os::Descriptor file;
  };
  using Queue = std::deque<Unsent>;

  Session(const std::function<os::Descriptor()>& make_socket, std::string run_directory)
      : socket_(make_socket), run_directory_(std::move(run_directory)) {}

  Error Start();
  void OnReadable();
  void OnReply(Reply& reply);
  void End(Error error);
  void SendQueued();
  void SendFrom(Queue& queue, std::set<uint64_t>& under_way) const;

  const Lineage lineage_;
  const PrivateSocket socket_;
  const std::string run_directory_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> ended_ = false;
  std::promise<void> greeting_;
  const std::shared_future<void> greeted_ = greeting_.get_future();

  mutable std::mutex mutex_;
  std::string token_;
  Error refusal_;
  uint64_t last_id_ = 0;                    // The hello has 0.
  std::map<uint64_t, Callback> callbacks_;  // Of those with no reply yet, by id.
  std::vector<std::weak_ptr<Monitor>> sleepers_;
  Queue unsent_;
  std::set<uint64_t> under_way_;
  // Those that wait for the directory have a line of their own, so that they hold up no others.
  Queue unsent_lookups_;
  std::set<uint64_t> lookups_under_way_;
};

}  // namespace rdmad::core
