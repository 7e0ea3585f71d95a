// A sharded key-value cache. The shards are the members of a group, and clients follow them as they
// join and leave. A shard that dies costs misses, and no get returns an overwritten value.
//
//   rdmad_example_cache shard cache/a &
//   rdmad_example_cache shard cache/b &
//   printf 'set colour blue\nget colour\n' | rdmad_example_cache client cache
//
// A request is "ID get KEY" or "ID set KEY VALUE". Its answer is "ID hit VALUE", "ID miss",
// "ID stored" or "ID refused".
#include <iostream>
#include <thread>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_split.h"
#include "rdmad/endpoint.h"
#include "rdmad/groups.h"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Names = std::vector<std::string>;

constexpr size_t kMaxLineBytes = 4000;
constexpr size_t kMaxEntries = 100'000;

// The same on every host, which std::hash is not.
uint64_t Weight(const std::string& shard, const std::string& key) {
  const std::string pair = shard + "/" + key;
  uint64_t hash = 0;
  for (const unsigned char byte : pair) {
    hash = (hash ^ byte) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

// Rendezvous hashing: a key belongs to the shard that weighs most with it, so a shard that comes or
// goes moves only its own keys. Empty if there is no shard.
std::string Owner(const Names& shards, const std::string& key) {
  std::pair<uint64_t, std::string> best;
  for (const std::string& shard : shards) best = std::max(best, {Weight(shard, key), shard});
  return best.second;
}

// A key can move away, be overwritten, and move back, and nobody hears of a change at the same
// moment. Two rules keep old values out:
//  - A shard forgets a key once it is not its owner, and all keys if it has not seen the group for
//    kTrust. It asks the directory itself, because a silent watch may only be cut off.
//  - It stores a key only after owning it for kTrust. By then any earlier owner has forgotten it.
class Shard {
 public:
  static constexpr auto kRefresh = 250ms;
  static constexpr auto kTrust = 2s;

  explicit Shard(const rdmad::Endpoint& endpoint) : endpoint_(endpoint) {}

  void Refresh() {
    const auto asked = Clock::now();
    if (asked < last_asked_ + kRefresh) return;
    last_asked_ = asked;
    const rdmad::v1::Endpoint& self = endpoint_.description();
    const auto members = rdmad::ListMembers(endpoint_.client(), self.group(), asked + kTrust);
    ForgetIfOutOfTouch();
    if (!members.ok()) return;
    Names shards;
    for (const rdmad::v1::Member& member : *members) {
      // After a lapse, our name may be a successor's.
      const bool successor =
          member.name() == self.name() &&
          member.address().incarnation() != self.queue_pair().address().incarnation();
      if (!successor) shards.push_back(member.name());
    }
    if (shards != shards_) Change(std::move(shards));
    settled_ = asked >= changed_ + kTrust;
    trusted_until_ = asked + kTrust;
  }

  std::string Answer(const std::string& request) {
    ForgetIfOutOfTouch();
    Names words = absl::StrSplit(request, absl::MaxSplits(' ', 3));
    words.resize(4);
    const std::string& id = words[0];
    const std::string& key = words[2];
    if (words[1] == "get") {
      const auto found = values_.find(key);
      return id + (found == values_.end() ? " miss" : " hit " + found->second);
    }
    const bool may_store = Owns(shards_, key) && (settled_ || Owns(last_settled_, key));
    if (words[1] != "set" || !may_store) return id + " refused";
    if (values_.size() == kMaxEntries) values_.erase(values_.begin());
    values_[key] = words[3];
    return id + " stored";
  }

 private:
  bool Owns(const Names& shards, const std::string& key) const {
    return Owner(shards, key) == endpoint_.description().name();
  }

  void ForgetIfOutOfTouch() {
    if (Clock::now() >= trusted_until_) Change({});
  }

  void Change(Names shards) {
    last_settled_ = settled_ ? shards_ : Names();
    shards_ = std::move(shards);
    settled_ = false;
    changed_ = Clock::now();
    std::erase_if(values_, [this](const auto& entry) { return !Owns(shards_, entry.first); });
  }

  const rdmad::Endpoint& endpoint_;
  std::unordered_map<std::string, std::string> values_;
  Names shards_;
  Names last_settled_;    // What shards_ replaced, if that had settled.
  bool settled_ = false;  // shards_ has been the same for kTrust.
  Clock::time_point last_asked_, changed_, trusted_until_;
};

// Returns when the endpoint fails.
absl::Status ServeKeys(rdmad::Endpoint& endpoint) {
  for (Shard shard(endpoint);;) {
    shard.Refresh();
    const auto request = endpoint.Receive(rdmad::After(Shard::kRefresh));
    if (absl::IsDeadlineExceeded(request.status())) continue;
    RDMAD_RETURN_IF_ERROR(request.status());
    // A client that gets no answer takes it as a miss. One that reads none loses them.
    const auto posted = endpoint.Post(request->peer, shard.Answer(request->data), rdmad::kNoWait);
    if (absl::IsDeadlineExceeded(posted)) endpoint.Abandon(request->peer).IgnoreError();
  }
}

absl::Status RunShard(const std::string& path) {
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(auto endpoint,
                         rdmad::Endpoint::Open(client, path, {.max_message_size = 4096}));
  for (;;) {
    std::cerr << "ready\n";
    absl::Status failure = ServeKeys(*endpoint);
    if (!absl::IsUnavailable(failure)) return failure;
    RDMAD_RETURN_IF_ERROR(endpoint->Reopen(rdmad::kNoDeadline));
  }
}

class CacheClient {
 public:
  CacheClient(rdmad::Endpoint& endpoint, rdmad::GroupWatch& watch)
      : endpoint_(endpoint), watch_(watch) {}

  std::string Get(const std::string& key) { return Ask(key, "get " + key).value_or("miss"); }

  // A key that has just moved is refused for a moment. After "not stored", a get may return the
  // old value or the new.
  std::string Set(const std::string& key, const std::string& value) {
    const std::string request = "set " + key + " " + value;
    for (const auto deadline = rdmad::After(3 * Shard::kTrust); Clock::now() < deadline;) {
      if (Ask(key, request).value_or("") == "stored") return "stored";
      std::this_thread::sleep_for(50ms);
    }
    return "not stored";
  }

  // Takes in what the watch has heard, and never waits.
  const Names& shards() {
    bool changed = false;
    for (auto event = watch_.Next(rdmad::kNoWait); event.ok();
         event = watch_.Next(rdmad::kNoWait)) {
      changed = true;
      lost_daemon_ |= event->kind == rdmad::GroupEvent::Kind::kDisconnected;
    }
    if (changed || shards_.empty()) {
      shards_.clear();
      for (const auto& member : watch_.members()) shards_.push_back(member.first);
    }
    return shards_;
  }

 private:
  absl::StatusOr<std::string> Ask(const std::string& key, const std::string& request) {
    const std::string owner = Owner(shards(), key);
    if (lost_daemon_) RDMAD_RETURN_IF_ERROR(endpoint_.Reopen(rdmad::kNoWait));
    lost_daemon_ = false;

    const auto deadline = rdmad::After(1s);
    const std::string id = std::to_string(++requests_) + " ";
    RDMAD_RETURN_IF_ERROR(endpoint_.Send(owner, id + request, deadline));
    for (;;) {
      RDMAD_ASSIGN_OR_RETURN(const rdmad::Message answer, endpoint_.Receive(deadline));
      // Any other is a late answer to a request that we gave up on.
      if (answer.data.starts_with(id)) return answer.data.substr(id.size());
    }
  }

  rdmad::Endpoint& endpoint_;
  rdmad::GroupWatch& watch_;
  Names shards_;
  bool lost_daemon_ = false;
  uint64_t requests_ = 0;
};

// Answers each line of standard input with one line.
absl::Status RunClient(const std::string& group) {
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(auto watch, rdmad::GroupWatch::Open(client, group));
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, rdmad::Endpoint::Open(client, group, {.linger = 0s}));
  for (bool synced = false; !synced;) {
    RDMAD_ASSIGN_OR_RETURN(const rdmad::GroupEvent event, watch->Next(rdmad::After(30s)));
    RDMAD_RETURN_IF_ERROR(event.problem);
    synced = event.kind == rdmad::GroupEvent::Kind::kSynced;
  }

  CacheClient cache(*endpoint, *watch);
  for (std::string line; std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty()) continue;
    const Names words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
    if (line.size() > kMaxLineBytes) {
      std::cout << "error: a line has at most " << kMaxLineBytes << " bytes";
    } else if (words.size() == 2 && words[0] == "get") {
      std::cout << cache.Get(words[1]);
    } else if (words.size() == 3 && words[0] == "set") {
      std::cout << cache.Set(words[1], words[2]);
    } else if (words.size() == 2 && words[0] == "owner") {
      std::cout << Owner(cache.shards(), words[1]);
    } else {
      std::cout << "error: write get KEY, set KEY VALUE or owner KEY";
    }
    std::cout << std::endl;
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string role = argc == 3 ? argv[1] : "";
  const bool is_shard = role == "shard" && std::string(argv[2]).find('/') != std::string::npos;
  if (!is_shard && role != "client") {
    std::cerr << "Usage: " << argv[0] << " shard GROUP/NAME | client GROUP\n";
    return 2;
  }
  const absl::Status status = is_shard ? RunShard(argv[2]) : RunClient(argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
