// Sends and receives of every form.
#include <poll.h>
#include <sys/mman.h>

#include <map>

#include "tests/unit/libfabric/rank.h"

namespace rdmad {
namespace {

using Transfers = Pair;
INSTANTIATE_TEST_SUITE_P(, Transfers, testing::Values(Path::kDirectRing, Path::kTwoDaemons));

// Both sides of each limit of the provider and of the transport.
constexpr std::array<size_t, 13> kSizes{0,         1,         4064,      4065,    32'736,
                                        65'504,    65'505,    65'536,    262'144, 262'145,
                                        1'048'544, 1'048'545, 20'000'003};

TEST_P(Transfers, EverySizeArrivesWithItsTagDataAndSourceWhetherExpectedOrNot) {
  for (const size_t size : kSizes) {
    for (const bool expected : {true, false}) {
      const std::string data = Pattern(size);
      std::string place(size + 1, '!');
      const uint64_t tag = UINT64_MAX - size;
      if (expected) bob.Post(place, tag, 2);
      ASSERT_EQ(
          fi_tsenddata(ann.endpoint, data.data(), size, nullptr, ~size, to_bob, tag, Context(1)),
          0);
      if (!expected) {
        const Entry peeked = bob.Peek(tag);
        EXPECT_EQ(std::tuple(peeked.len, peeked.tag, peeked.data, peeked.source),
                  std::tuple(size, tag, ~size, to_ann));
        bob.Post(place, tag, 2);
      }
      const Entry received = bob.Next();  // Ann does not poll meanwhile.
      EXPECT_EQ(received.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
      EXPECT_EQ(std::tuple(received.op_context, received.len, received.tag, received.data,
                           received.source),
                std::tuple(Context(2), size, tag, ~size, to_ann));
      EXPECT_TRUE(place == data + "!") << size;
      const Entry sent = ann.Next();
      EXPECT_EQ(std::tuple(sent.op_context, sent.flags, sent.err),
                std::tuple(Context(1), FI_SEND | FI_TAGGED, 0));
    }
  }
}

TEST_P(Transfers, AMessageCanExceedTheTransportsLimit) {
  constexpr size_t kSize = (size_t{1} << 30) + 4097;
  // Most of its pages are never written, and so take no memory.
  auto* const data = static_cast<char*>(
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (size_t at = 0; at < kSize; at += 999'983) data[at] = static_cast<char>(at | 1);
  data[kSize - 1] = 'z';
  const std::unique_ptr<char[]> place(new char[kSize]);
  bob.Post({place.get(), kSize}, 1);
  ann.Send(to_bob, 1, {data, kSize});
  EXPECT_EQ(bob.Next().len, kSize);
  EXPECT_EQ(ann.Next().err, 0);
  EXPECT_EQ(std::memcmp(data, place.get(), kSize), 0);
  munmap(data, kSize);
}

TEST_P(Transfers, PartsAreGatheredAndScattered) {
  for (const size_t size : {100, 3'000'000}) {
    std::string data = Pattern(size), place(size, '!');
    const std::array<iovec, 4> from{
        {{data.data(), 7}, {nullptr, 0}, {&data[7], size - 8}, {&data[size - 1], 1}}};
    const std::array<iovec, 3> to{
        {{nullptr, 0}, {place.data(), size / 2}, {&place[size / 2], size / 2}}};
    ASSERT_EQ(fi_recvv(bob.endpoint, to.data(), nullptr, to.size(), to_ann, nullptr), 0);
    ASSERT_EQ(fi_sendv(ann.endpoint, from.data(), nullptr, from.size(), to_bob, nullptr), 0);
    EXPECT_EQ(bob.Next().flags, FI_RECV | FI_MSG);
    EXPECT_EQ(ann.Next().flags, FI_SEND | FI_MSG);
    EXPECT_TRUE(place == data);
  }
}

TEST_P(Transfers, ATruncatedReceiveSaysWhatWasCutOffAndTheSendSucceeds) {
  for (const auto& [size, room] :
       {std::pair<size_t, size_t>(100, 40), {2'000'000, 1'500'000}, {2'000'000, 0}}) {
    const std::string data = Pattern(size);
    std::string place(room + 1, '!');
    bob.Post({place.data(), room}, 5, 9);
    ASSERT_EQ(fi_tsenddata(ann.endpoint, data.data(), size, nullptr, 77, to_bob, 5, nullptr), 0);
    const Entry entry = bob.Next();
    EXPECT_EQ(std::tuple(entry.err, entry.op_context, entry.len, entry.olen, entry.tag, entry.data),
              std::tuple(FI_ETRUNC, Context(9), room, size - room, 5, 77));
    EXPECT_TRUE(place == data.substr(0, room) + "!");
    EXPECT_EQ(ann.Next().err, 0);
  }
  EXPECT_EQ(fi_cntr_readerr(bob.received), 3);
}

TEST_P(Transfers, AReceiveGetsTheOldestMessageThatItsTagMaskAndSourceAllow) {
  const Rank eve(alpha);
  const fi_addr_t to_eve = bob.Insert(eve.address);
  ASSERT_EQ(fi_inject(ann.endpoint, "untagged", 8, to_bob), 0);
  for (const uint64_t tag : {0x00, 0x11, 0x21, 0x12, 0x22})
    ann.Inject(to_bob, tag, "ann " + std::to_string(tag));
  bob.Peek(0x22);
  eve.Inject(eve.Insert(bob.address), 0x21, "eve");
  EXPECT_EQ(bob.Receive(0x21, 100, to_eve), "eve");
  EXPECT_EQ(bob.Receive(0x20, 100, to_ann, 0x0f), "ann 33");
  EXPECT_EQ(bob.Receive(0x02, 100, FI_ADDR_UNSPEC, 0xf0), "ann 18");
  for (const char* next : {"ann 0", "ann 17", "ann 34"})
    EXPECT_EQ(bob.Receive(7, 100, FI_ADDR_UNSPEC, UINT64_MAX), next);
  std::string place(8, '!');
  ASSERT_EQ(fi_recv(bob.endpoint, place.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
  EXPECT_EQ(bob.Next().err, 0);
  EXPECT_EQ(place, "untagged");
}

TEST_P(Transfers, MessagesAndReceivesPairUpAsAPlainSearchWouldHaveIt) {
  struct Wanted {
    uint64_t tag;
    uint64_t ignore;
    uintptr_t number;
    bool Takes(uint64_t sent) const { return ((tag ^ sent) & ~ignore) == 0; }
  };
  constexpr size_t kCount = 4000;
  std::mt19937 random(7);
  std::vector<std::string> places(kCount, std::string(8, '!'));
  std::vector<Wanted> unmatched_sends, unmatched_receives;
  std::map<uintptr_t, uintptr_t> pairs;  // From a receive to its message.
  for (uintptr_t number = 0; number < kCount; ++number) {
    const Wanted next{random() % 16, random() % 3 == 0 ? random() % 16 : 0, number};
    // Long runs of each, so that both queues get deep.
    const bool sends = (random() % 4 == 0) == (number / 500 % 2 == 0);
    std::vector<Wanted>& others = sends ? unmatched_receives : unmatched_sends;
    const auto other = std::ranges::find_if(others, [&](const Wanted& each) {
      return sends ? each.Takes(next.tag) : next.Takes(each.tag);
    });
    if (other == others.end()) {
      (sends ? unmatched_sends : unmatched_receives).push_back(next);
    } else {
      pairs.insert(sends ? std::pair(other->number, number) : std::pair(number, other->number));
      others.erase(other);
    }
    if (sends) ann.Inject(to_bob, next.tag, std::to_string(number));
    const fi_addr_t from = number % 2 == 0 ? to_ann : FI_ADDR_UNSPEC;
    if (!sends) bob.Post(places[number], next.tag, number, from, next.ignore);
  }
  for (size_t left = pairs.size(); left != 0; --left) {
    const Entry entry = bob.Next();
    const auto receive = reinterpret_cast<uintptr_t>(entry.op_context);
    ASSERT_EQ(places[receive].substr(0, entry.len), std::to_string(pairs.at(receive)));
  }
  EXPECT_FALSE(bob.HasEntry());
}

// A search from the oldest each time would take some 10^10 steps.
TEST_P(Transfers, ManyReceivesCanBeMatchedOrCancelledNewestFirst) {
  constexpr uintptr_t kCount = 200'000;
  const Deadline deadline = Patiently();
  for (uintptr_t number = 1; number <= kCount; ++number) bob.Post({}, number, number);
  for (uintptr_t newest = kCount; newest != 0; newest -= 100) {
    ASSERT_LT(Deadline::clock::now(), deadline);
    for (uintptr_t i = 0; i < 50; ++i) fi_cancel(&bob.endpoint->fid, Context(newest - i));
    for (uintptr_t i = 50; i < 100; ++i) ann.Inject(to_bob, newest - i, "");
    for (uintptr_t i = 0; i < 100; ++i) {
      const Entry entry = bob.Next();
      ASSERT_EQ(std::pair(entry.op_context, entry.err),
                std::pair(Context(newest - i), i < 50 ? FI_ECANCELED : 0));
    }
  }
}

TEST_P(Transfers, APeekLeavesClaimsOrDiscards) {
  ASSERT_EQ(bob.PostWithFlags(FI_PEEK, 1, 4), 0);
  const Entry nothing = bob.Next();
  EXPECT_EQ(std::pair(nothing.err, nothing.op_context), std::pair(FI_ENOMSG, Context(4)));
  for (const size_t size : {10, 500'000}) {
    const std::array data{Pattern(size), Pattern(size + 1), Pattern(size + 2), Pattern(size + 3)};
    for (const std::string& each : data) ann.Send(to_bob, 1, each);
    EXPECT_EQ(bob.Peek(1, FI_CLAIM, 1).len, size);
    EXPECT_EQ(bob.Peek(1, FI_CLAIM, 2).len, size + 1);
    EXPECT_EQ(bob.Peek(1, FI_DISCARD).len, size + 2);
    EXPECT_TRUE(bob.Receive(1, 2 * size) == data[3]);
    std::string place(size, '!');
    ASSERT_EQ(bob.PostWithFlags(FI_CLAIM | FI_DISCARD, 1, 2), 0);
    EXPECT_EQ(bob.Next().err, 0);
    ASSERT_EQ(bob.PostWithFlags(FI_CLAIM, 1, 1, place), 0);
    EXPECT_EQ(bob.Next().op_context, Context(1));
    EXPECT_TRUE(place == data[0]);
    EXPECT_EQ(bob.PostWithFlags(FI_CLAIM, 1, 1, place), -FI_EINVAL);
    for (size_t i = 0; i < data.size(); ++i) EXPECT_EQ(ann.Next().err, 0);
  }
}

TEST_P(Transfers, ACancelledReceiveTakesNothing) {
  std::string place(8, '!');
  bob.Post(place, 1, 3);
  EXPECT_EQ(fi_cancel(&bob.endpoint->fid, Context(4)), 0);
  EXPECT_FALSE(bob.HasEntry());
  EXPECT_EQ(fi_cancel(&bob.endpoint->fid, Context(3)), 0);
  const Entry entry = bob.Next();
  EXPECT_EQ(std::tuple(entry.err, entry.op_context, entry.flags),
            std::tuple(FI_ECANCELED, Context(3), FI_RECV | FI_TAGGED));
  ann.Inject(to_bob, 1, "later");
  EXPECT_EQ(bob.Receive(1), "later");
  EXPECT_EQ(place, "!!!!!!!!");
}

class MultiReceive : public Pair {
 protected:
  void PostBuffer(std::string& buffer, size_t least_room) const {
    ASSERT_EQ(fi_setopt(&bob.endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least_room,
                        sizeof least_room),
              0);
    const iovec whole{buffer.data(), buffer.size()};
    const fi_msg message{&whole, nullptr, 1, FI_ADDR_UNSPEC, &buffer};
    ASSERT_EQ(fi_recvmsg(bob.endpoint, &message, FI_MULTI_RECV), 0);
  }
  void Send(std::string_view data) const {
    ASSERT_EQ(fi_send(ann.endpoint, data.data(), data.size(), nullptr, to_bob, nullptr), 0);
  }
};
INSTANTIATE_TEST_SUITE_P(, MultiReceive, testing::Values(Path::kTwoDaemons));

TEST_P(MultiReceive, MessagesArePackedAndOneThatDoesNotFitGoesToTheNextBuffer) {
  std::string first(10, '.'), second(10, '.');
  Send("abc");
  ann.Inject(to_bob, 1, "");
  bob.Receive(1);  // So the first message is unexpected.
  PostBuffer(first, 2);
  PostBuffer(second, 2);
  for (const char* data : {"defg", "hijkl", "mnop"}) Send(data);
  constexpr uint64_t kMessage = FI_RECV | FI_MSG;
  for (const auto& wanted :
       {std::tuple<void*, uint64_t, void*, size_t>(&first, kMessage, first.data(), 3),
        {&first, kMessage, &first[3], 4},
        {&first, FI_MULTI_RECV, nullptr, 0},
        {&second, kMessage, second.data(), 5},
        {&second, kMessage | FI_MULTI_RECV, &second[5], 4}}) {
    const Entry entry = bob.Next();
    EXPECT_EQ(std::tuple(entry.op_context, entry.flags, entry.buf, entry.len), wanted);
  }
  EXPECT_EQ(first + second, "abcdefg...hijklmnop.");
}

TEST_P(MultiReceive, ABufferIsFreedOnlyOnceItsLargeMessageHasLanded) {
  const std::string large = Pattern(3 * kMebibyte);
  std::string buffer(large.size() + 4, '.');
  Send(large);
  Send("last");
  ann.Inject(to_bob, 1, "");
  bob.Receive(1);
  PostBuffer(buffer, 1);
  EXPECT_EQ(bob.Next().flags & FI_MULTI_RECV, 0);
  EXPECT_EQ(bob.Next().flags & FI_MULTI_RECV, FI_MULTI_RECV);
  EXPECT_TRUE(buffer == large + "last");
}

TEST_P(Transfers, WithSelectiveCompletionOnlyCountersSeeTheRest) {
  const Rank quiet(alpha, {.queue_flags = FI_SELECTIVE_COMPLETION});
  const fi_addr_t to = quiet.Insert(bob.address);
  const std::string large = Pattern(400'000);
  quiet.Send(to, 1, large);
  quiet.Inject(to, 1, "b");
  const fi_msg_tagged empty{.addr = to, .tag = 1, .context = Context(8)};
  ASSERT_EQ(fi_tsendmsg(quiet.endpoint, &empty, 0), 0);
  ASSERT_EQ(fi_tsendmsg(quiet.endpoint, &empty, FI_COMPLETION | FI_DELIVERY_COMPLETE), 0);
  EXPECT_EQ(quiet.Next().op_context, Context(8));
  EXPECT_EQ(fi_cntr_wait(quiet.sent, 4, 10), -FI_ETIMEDOUT);  // The large one has no receive.
  EXPECT_TRUE(bob.Receive(1, large.size()) == large);
  EXPECT_EQ(fi_cntr_wait(quiet.sent, 4, 30'000), 0);
  EXPECT_FALSE(quiet.HasEntry());
}

TEST_P(Transfers, ADeliveryCompleteSendEndsWithItsBytesInPlace) {
  for (const size_t size : {10, 3'000'000}) {
    std::string data = Pattern(size), place(size, '!');
    bob.Post(place, 1);
    const iovec whole{data.data(), size};
    const fi_msg_tagged message{&whole, nullptr, 1, to_bob, 1};
    ASSERT_EQ(fi_tsendmsg(ann.endpoint, &message, FI_DELIVERY_COMPLETE), 0);
    EXPECT_EQ(ann.Next().err, 0);
    EXPECT_TRUE(bob.HasEntry());
    EXPECT_TRUE(place == data);
    bob.Next();
  }
}

TEST_P(Transfers, AnEndpointSendsToItself) {
  const std::string data = Pattern(5 * kMebibyte);
  for (int round = 0; round < 3; ++round) {
    std::string place(data.size(), '!');
    bob.Send(bob.Insert(bob.address), 1, data);
    bob.Post(place, 1);
    EXPECT_EQ(bob.Next().flags ^ bob.Next().flags, FI_SEND | FI_RECV);
    EXPECT_TRUE(place == data);
  }
}

TEST_P(Transfers, TheDescriptorWakesASleeper) {
  pollfd watched{.events = POLLIN};
  ASSERT_EQ(fi_control(&bob.queue->fid, FI_GETWAIT, &watched.fd), 0);
  std::string place(8, '!');
  for (int round = 0; round < 50; ++round) {
    bob.Post(place, 1);
    const std::jthread sender([&] { ann.Inject(to_bob, 1, "wake"); });
    for (fid_t queue = &bob.queue->fid; fi_trywait(bob.fabric, &queue, 1) == 0;)
      ASSERT_EQ(poll(&watched, 1, 30'000), 1);
    EXPECT_EQ(bob.Next().len, 4);
  }
  const std::jthread signaller([&] { fi_cq_signal(bob.queue); });
  Entry entry;
  EXPECT_EQ(fi_cq_sread(bob.queue, &entry, 1, nullptr, -1), -FI_EAGAIN);
}

TEST_P(Transfers, ThreadsShareAnEndpointAndWaitForTheirOwnCounts) {
  constexpr uint64_t kThreads = 4, kEach = 100;
  const uint64_t before = fi_cntr_read(bob.received);
  const std::string data = Pattern(300'000);
  std::vector<std::string> places(kThreads * kEach);
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (uint64_t thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (uint64_t tag = thread * kEach; tag < (thread + 1) * kEach; ++tag) {
          places[tag].resize(tag * 750);
          bob.Post(places[tag], tag);
          ann.Send(to_bob, tag, {data.data(), places[tag].size()});
        }
        EXPECT_EQ(fi_cntr_wait(bob.received, before + (thread + 1) * kEach, 30'000), 0);
      });
    }
  }
  for (const std::string& place : places) ASSERT_TRUE(data.starts_with(place));
}

}  // namespace
}  // namespace rdmad
