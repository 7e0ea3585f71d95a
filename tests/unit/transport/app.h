// A simulated user of one endpoint, which checks the delivery contract at every call back.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "tests/unit/transport/world.h"

namespace rdmad::transport::sim {

inline constexpr uint32_t kLargestMessage = 4 << 20;

// How an application receives. Each delay is the most it takes.
struct Habits {
  uint32_t buffers = 8;
  uint32_t smallest_buffer = 8192;
  uint32_t largest_buffer = 8192;
  double announces = 1;     // The share of its buffers that announce.
  double short_claims = 0;  // The share of its claims that are too small.
  double unclaims = 0;      // The share of its claims that it then asks to have back.
  double slow_writes = 0;   // The share of its large messages that it sends before writing them.
  double tags = 0;          // The share of its messages that have a tag.
  bool confirms = false;
  uint32_t area_pages = 0;
  Time repost_delay{};  // kNever: it does not. The same goes for the next two.
  Time claim_delay{};
  Time confirm_delay{};
  Owner owner = kAdmins;
};

// What became of one message.
struct Record {
  uint32_t length = 0;
  bool has_immediate = false;
  uint64_t tag = 0;  // Its lowest two bits are its kind.
  uint32_t noise_offset = 0;
  std::vector<std::byte> memory;
  Time sent_at{};
  Time delivered_at = kNever;
  Time judged_at = kNever;
  Verdict verdict;
  bool confirmed = false;

  bool delivered() const { return delivered_at != kNever; }
  bool judged() const { return judged_at != kNever; }
  bool succeeded() const { return judged() && verdict.result == Result::kOk; }
  bool FailedWith(Result result) const { return judged() && verdict.result == result; }
};

class App final : public Client {
 public:
  App(World& world, Machine& machine, const Habits& habits);

  Machine& machine() const { return machine_; }
  const Remote& address() const { return address_; }
  bool open() const { return endpoint_ != nullptr; }
  size_t outstanding() const { return open() ? outstanding_ : 0; }
  const std::vector<Record*>& sent() const { return sent_; }
  const std::vector<Result>& failed_claims() const { return failed_claims_; }

  const Record& Send(App& to, uint32_t length, bool immediate = false);
  // To an address at which nobody listens.
  const Record& Send(const Remote& to, uint32_t length);
  void Post();
  void Claim();
  void Confirm(uint32_t count);
  void Close();
  // Takes its host's new address, and has `others` hear of it.
  void Publish(const std::vector<std::unique_ptr<App>>& others);
  // As from the directory.
  void Hear(const Remote& moved) { machine_.Use().Redirect(*endpoint_, moved, world_.now()); }
  // Its host is about to restart.
  void Abandon();
  // The transport holds exactly what it has not given back, and has written to nothing else.
  void CheckMemory();

  void OnSent(const Message& message, const Verdict& verdict) override;
  void OnDelivered(const Remote& sender, std::string_view /*name*/,
                   std::span<const Delivery> deliveries) override;
  void OnEmpty(const Buffer& buffer, const Arrival& arrival) override {
    OnReceived(buffer, arrival, nullptr);
  }
  std::span<const Host> HostsOf(uint64_t incarnation) override;
  std::byte* TakeRoom(uint32_t bytes) override;
  void ReturnRoom(std::byte* room, uint32_t bytes) override;
  uint32_t FreePages() override { return free_pages_; }
  bool lends_room() const { return !rooms_.empty(); }
  size_t announcements() const { return announcements_; }
  size_t unclaimed() const { return unclaimed_; }

 private:
  // The messages from one incarnation to another. Each carries its index, in its immediate or its
  // first bytes, except for one that has room for neither.
  struct Stream {
    const App* sender = nullptr;
    const App* receiver = nullptr;
    std::deque<Record> records;
    std::optional<uint32_t> nameless;
    size_t next_verdict = 0;
    size_t next_arrival = 0;
    bool writing = false;
  };

  struct Lent {
    std::vector<std::byte> memory;
    bool announces = false;
    std::optional<uint32_t> claimed_length;
  };

  const Record& Submit(const Remote& to, Stream& stream, uint32_t length, bool immediate);
  // Goes on writing a message that has been sent, piece by piece.
  void Write(uint64_t to, Record& record, const std::vector<std::byte>& bytes, uint32_t written);
  Buffer Lend(uint32_t length, bool announces, std::optional<uint32_t> claimed_length);
  void OnReceived(const Buffer& buffer, const Arrival& arrival, std::byte* room);
  void RetireRoom(std::byte* room, uint32_t bytes);
  void CheckDelivery(const Buffer& buffer, const Arrival& arrival);
  void Retire(std::vector<std::byte> memory);
  void Later(Time longest, void (*action)(App&));

  World& world_;
  Machine& machine_;
  Habits habits_;
  Remote address_;
  Endpoint* endpoint_;

  std::map<uint64_t, Stream> outgoing_;   // By the receiver's incarnation.
  std::map<uint64_t, Stream*> incoming_;  // By the sender's.
  std::vector<Host> hosts_;               // What HostsOf gave last.
  std::vector<Record*> sent_;
  size_t outstanding_ = 0;

  uint64_t next_region_ = 1;
  std::set<uint64_t> regions_lent_;
  std::map<uint64_t, Lent> buffers_;  // By region.
  std::map<std::byte*, std::vector<std::byte>> rooms_;
  uint32_t free_pages_ = habits_.area_pages;
  size_t announcements_ = 0;
  size_t unclaimed_ = 0;
  std::set<uint32_t> refusing_sizes_;
  std::deque<uint32_t> announced_;
  std::deque<Record*> unconfirmed_;
  std::vector<Result> failed_claims_;
  std::vector<std::vector<std::byte>> retired_;
};

// A world and its applications, closed ones too.
class Cluster : public World {
 public:
  using World::World;

  App& AddApp(Machine& machine, const Habits& habits = {});
  // On a machine of its own.
  App& AddApp(const Habits& habits = {}, const Config& config = {});
  const std::vector<std::unique_ptr<App>>& apps() const { return apps_; }
  void Restart(Machine& machine);

  // Runs until every message of an open endpoint has its verdict; fails the test otherwise.
  void Settle(Time limit);
  // Settles, and then checks that nothing is left over anywhere.
  void Finish(Time limit);

 private:
  std::vector<std::unique_ptr<App>> apps_;
};

}  // namespace rdmad::transport::sim
