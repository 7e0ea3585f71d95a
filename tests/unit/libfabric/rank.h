#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <cstring>
#include <memory>

#include "rdmad/rdmad.h"
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

// The next fi_getinfo and fi_domain go to that daemon, and to no other provider.
inline void UseDaemonIn(const std::string& run_directory) {
  setenv("FI_PROVIDER", "rdmad", 1);
  setenv("FI_PROVIDER_PATH", RDMAD_PROVIDER_PATH, 1);
  setenv("RDMAD_RUN_DIR", run_directory.c_str(), 1);
}

inline Info NewHints() { return {fi_allocinfo(), fi_freeinfo}; }

inline int GetInfo(const fi_info* hints, Info& info) {
  fi_info* found = nullptr;
  const int result = fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints, &found);
  info.reset(found);
  return result;
}

inline void* Context(uintptr_t number) { return reinterpret_cast<void*>(number); }

// An entry of a completion queue, with `err` at 0 for a success.
struct Entry : fi_cq_err_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  std::string reason;
};

struct RankOptions {
  uint64_t caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;
  uint64_t queue_flags = 0;
  fi_av_type vector_type = FI_AV_TABLE;
};

// One endpoint with all that it needs, as a process of an MPI job has it.
class Rank {
 public:
  explicit Rank(const TestDaemon& daemon, const RankOptions& options = {}) {
    UseDaemonIn(daemon.run_directory());
    const Info hints = NewHints();
    hints->caps = options.caps;
    fi_av_attr vector_attributes{.type = options.vector_type};
    fi_cq_attr queue_attributes{.size = 8, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    fi_cntr_attr counter_attributes{.wait_obj = FI_WAIT_UNSPEC};
    Must(GetInfo(hints.get(), info));
    Must(fi_fabric(info->fabric_attr, &fabric, nullptr));
    Must(fi_domain(fabric, info.get(), &domain, nullptr));
    Must(fi_av_open(domain, &vector_attributes, &vector, nullptr));
    Must(fi_cq_open(domain, &queue_attributes, &queue, nullptr));
    Must(fi_cntr_open(domain, &counter_attributes, &sent, nullptr));
    Must(fi_cntr_open(domain, &counter_attributes, &received, nullptr));
    Must(fi_endpoint(domain, info.get(), &endpoint, nullptr));
    Must(fi_ep_bind(endpoint, &vector->fid, 0));
    Must(fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV | options.queue_flags));
    Must(fi_ep_bind(endpoint, &sent->fid, FI_SEND));
    Must(fi_ep_bind(endpoint, &received->fid, FI_RECV));
    Must(fi_enable(endpoint));
    size_t size = sizeof address;
    Must(fi_getname(&endpoint->fid, &address, &size));
  }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() {
    if (endpoint != nullptr) CloseEndpoint();
    for (fid_t each :
         {&sent->fid, &received->fid, &queue->fid, &vector->fid, &domain->fid, &fabric->fid})
      EXPECT_EQ(fi_close(each), 0);
  }

  void CloseEndpoint() { EXPECT_EQ(fi_close(&std::exchange(endpoint, nullptr)->fid), 0); }

  fi_addr_t Insert(const rdmad_address& peer) const {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    EXPECT_EQ(fi_av_insert(vector, &peer, 1, &index, 0, nullptr), 1);
    return index;
  }

  // `data` must stay until the completion.
  void Send(fi_addr_t to, uint64_t tag, std::string_view data, uintptr_t context = 0) const {
    Retry([&] {
      return fi_tsend(endpoint, data.data(), data.size(), nullptr, to, tag, Context(context));
    });
  }
  void Inject(fi_addr_t to, uint64_t tag, std::string_view data) const {
    Retry([&] { return fi_tinject(endpoint, data.data(), data.size(), to, tag); });
  }
  void Post(std::span<char> place, uint64_t tag, uintptr_t context = 0,
            fi_addr_t from = FI_ADDR_UNSPEC, uint64_t ignore = 0) const {
    Must(fi_trecv(endpoint, place.data(), place.size(), nullptr, from, tag, ignore,
                  Context(context)));
  }
  ssize_t PostWithFlags(uint64_t flags, uint64_t tag, uintptr_t context = 0,
                        std::span<char> place = {}, fi_addr_t from = FI_ADDR_UNSPEC) const {
    const iovec whole{place.data(), place.size()};
    const fi_msg_tagged message{&whole, nullptr, 1, from, tag, 0, Context(context)};
    return fi_trecvmsg(endpoint, &message, flags);
  }
  // For a rank with no other completion to come.
  std::string Receive(uint64_t tag, size_t room = 100, fi_addr_t from = FI_ADDR_UNSPEC,
                      uint64_t ignore = 0) const {
    std::string place(room, '\0');
    Post(place, tag, 0, from, ignore);
    const Entry entry = Next();
    EXPECT_EQ(entry.err, 0) << entry.reason;
    return place.substr(0, entry.len);
  }
  // Waits until that message has come.
  Entry Peek(uint64_t tag, uint64_t flags = 0, uintptr_t context = 0) const {
    Entry entry;
    EXPECT_TRUE(Eventually([&] {
      Must(PostWithFlags(FI_PEEK | flags, tag, context));
      return (entry = Next()).err != FI_ENOMSG;
    }));
    return entry;
  }

  Entry Next() const {
    Entry entry{};
    const ssize_t count = fi_cq_sreadfrom(queue, &entry, 1, &entry.source, nullptr, 30'000);
    if (count != -FI_EAVAIL) {
      Must(count);
      return entry;
    }
    EXPECT_EQ(fi_cq_readerr(queue, &entry, 0), 1);
    entry.reason = fi_cq_strerror(queue, entry.prov_errno, entry.err_data, nullptr, 0);
    return entry;
  }
  bool HasEntry() const { return fi_cq_read(queue, nullptr, 0) != -FI_EAGAIN; }

  void Retry(const std::function<ssize_t()>& post) const {
    ssize_t result = -FI_EAGAIN;
    for (const Deadline deadline = Patiently();
         Deadline::clock::now() < deadline && (result = post()) == -FI_EAGAIN;)
      fi_cq_read(queue, nullptr, 0);
    Must(result);
  }
  static void Must(ssize_t result) {
    if (result < 0) throw std::runtime_error(fi_strerror(-result));
  }

  Info info{nullptr, fi_freeinfo};
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* vector = nullptr;
  fid_cq* queue = nullptr;
  fid_cntr* sent = nullptr;
  fid_cntr* received = nullptr;
  fid_ep* endpoint = nullptr;
  rdmad_address address{};
};

enum class Path { kDirectRing, kTwoDaemons };
inline void PrintTo(Path path, std::ostream* out) {
  *out << (path == Path::kDirectRing ? "DirectRing" : "TwoDaemons");
}

// Ann sends to Bob, unless a test says otherwise.
class Pair : public TwoDaemons, public testing::WithParamInterface<Path> {
 protected:
  void SetUp() override {
    if (GetParam() != Path::kDirectRing) return;
    ASSERT_TRUE(Eventually([&] {
      const uint64_t before = EngineBytes();
      for (int i = 0; i < 20; ++i) {
        ann.Inject(to_bob, 1, Pattern(1000));
        bob.Receive(1, 1000);
      }
      return EngineBytes() == before;
    }));
  }
  uint64_t EngineBytes() const { return alpha.Status().counters().at("bytes_copied"); }
  TestDaemon& far() { return GetParam() == Path::kTwoDaemons ? beta : alpha; }

  Rank ann{alpha};
  Rank bob{far(), {.vector_type = FI_AV_MAP}};
  const fi_addr_t to_bob = ann.Insert(bob.address);
  const fi_addr_t to_ann = bob.Insert(ann.address);
};

}  // namespace rdmad
