// Grants and one-sided transfers, on real engines and the strict fake.
#include <numeric>

#include "tests/unit/resources/rc_fabric.h"

namespace rdmad::resources {
namespace {

using rings::Cause;
using rings::Opcode;

// It shares the second half of its region, and transfers from and to the first.
struct TransferClient : LargeClient {
  TransferClient(Daemon& daemon, const std::string& name)
      : LargeClient(daemon, name, kHalf, /*managed=*/true) {}

  rings::SendEntry ShareEntry(uint32_t access = rings::kRead | rings::kWrite) const {
    return {.region = parts().region,
            .offset = kHalf,
            .immediate = access,
            .opcode = Opcode::kShare,
            .tag = kHalf};
  }
  Done Request(const rings::SendEntry& entry) {
    Post(entry);
    return Await(1)[0];
  }
  // The list lies in the second half, so a client that transfers shares nothing.
  rings::SendEntry Describe(const rings::TransferDescriptor& descriptor,
                            const std::vector<rings::Range>& ranges) {
    const auto list = std::as_bytes(std::span(ranges));
    std::memcpy(in.data(), &descriptor, sizeof descriptor);
    std::ranges::copy(list, &in[sizeof descriptor]);
    return {.region = parts().region,
            .offset = kHalf,
            .length = static_cast<uint32_t>(sizeof descriptor + list.size()),
            .opcode = Opcode::kTransfer};
  }
};

// Each has a slot of its own at both ends, and up to half of that is a gap.
std::vector<rings::Range> ScatteredRanges(uint32_t count) {
  std::mt19937 random(count);
  std::vector<uint64_t> slots(count);
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::shuffle(slots, random);
  const uint64_t slot = LargeClient::kHalf / count;
  std::vector<rings::Range> ranges;
  ranges.reserve(count);
  for (const uint64_t remote : slots)
    ranges.push_back({ranges.size() * slot, remote * slot, slot - random() % (slot / 2)});
  return ranges;
}

struct Profiles {
  const char* name;
  Profile near;
  Profile far;
  size_t ports = 1;
};

void PrintTo(const Profiles& profiles, std::ostream* out) { *out << profiles.name; }

class Transfers : public RcFabric, public ::testing::WithParamInterface<Profiles> {
 protected:
  Transfers() {
    near_.Find(ann_, "bob");
    far_.Find(bob_, "ann");
  }

  rings::TransferDescriptor Descriptor(uint32_t access, size_t ranges) const {
    return {.target = bob_.address().incarnation,
            .grant = grant_,
            .region = ann_.parts().region,
            .access = access,
            .ranges = static_cast<uint32_t>(ranges)};
  }
  std::span<std::byte> Source(uint32_t access) const {
    return access == rings::kWrite ? ann_.out : bob_.in;
  }
  std::span<std::byte> Sink(uint32_t access) const {
    return access == rings::kWrite ? bob_.in : ann_.out;
  }
  uint64_t Start(uint32_t access, const std::vector<rings::Range>& ranges) {
    std::memcpy(Source(access).data(), bob_.out.data(), bob_.out.size());
    std::memset(Sink(access).data(), 0, Sink(access).size());
    return ann_.Post(ann_.Describe(Descriptor(access, ranges.size()), ranges));
  }
  // Whether the ranges have arrived, and nothing else has.
  ::testing::AssertionResult Arrived(uint32_t access, const std::vector<rings::Range>& ranges) {
    const Done done = ann_.Await(1)[0];
    if (done.status != 0) return ::testing::AssertionFailure() << "cause " << int(done.cause);
    std::string expected(LargeClient::kHalf, '\0');
    for (auto [to, from, length] : ranges) {
      if (access == rings::kWrite) std::swap(to, from);
      std::memcpy(&expected[to], &bob_.out[from], length);
    }
    return ::testing::AssertionResult(
        std::memcmp(expected.data(), Sink(access).data(), expected.size()) == 0);
  }
  ::testing::AssertionResult Moves(uint32_t access, const std::vector<rings::Range>& ranges) {
    Start(access, ranges);
    return Arrived(access, ranges);
  }
  // Returns once the device holds some of its data, which requests and answers are too short for.
  uint64_t StartHeld(uint32_t access) {
    Sending(access).HoldSends(has_rc() ? 8192 : 900);
    const uint64_t number = Start(access, ScatteredRanges(20));
    EXPECT_TRUE(Eventually([&] { return Sending(access).counts().held_sends != 0; }));
    return number;
  }
  testing::FakeDevice& Sending(uint32_t access) {
    return *(access == rings::kWrite ? near_ : far_).devices[0];
  }
  bool has_rc() { return near_.devices[0]->info().has_rc && far_.devices[0]->info().has_rc; }
  uint64_t Count(const std::string& counter) {
    return near_.host.Count(counter) + far_.host.Count(counter);
  }
  // A first transfer is copied while its link is being made.
  void LinkIfPossible(uint32_t access) {
    const uint64_t before = Count("rc_bytes_received");
    ASSERT_TRUE(Eventually([&] {
      if (!has_rc() || Count("rc_bytes_received") != before || HasFailure()) return true;
      EXPECT_TRUE(Moves(access, {{0, 0, 100'000}}));
      return false;
    }));
  }

  Daemon& near_ = Start(GetParam().near, {}, GetParam().ports);
  Daemon& far_ = Start(GetParam().far, {}, GetParam().ports);
  TransferClient ann_{near_, "ann"};
  TransferClient bob_{far_, "bob"};
  rings::GrantKey grant_ = bob_.Request(bob_.ShareEntry()).grant();

 private:
  using RcFabric::Start;
};

// These have 30, 15 and 6 gather entries, and the last two pairs differ in that.
const Profiles kWithRc[] = {{"UdAndRc", Profile::kUdAndRc, Profile::kUdAndRc},
                            {"Mana", Profile::kMana, Profile::kMana},
                            {"Bnxt", Profile::kBnxt, Profile::kBnxt},
                            {"ManaToUdAndRc", Profile::kMana, Profile::kUdAndRc},
                            {"UdAndRcToBnxt", Profile::kUdAndRc, Profile::kBnxt}};
const Profiles kWithoutRc[] = {{"Ud", Profile::kUd, Profile::kUd},
                               {"Efa", Profile::kEfa, Profile::kEfa},
                               {"PeerWithoutRc", Profile::kUdAndRc, Profile::kUd}};

INSTANTIATE_TEST_SUITE_P(Rc, Transfers, ::testing::ValuesIn(kWithRc),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Ud, Transfers, ::testing::ValuesIn(kWithoutRc),
                         ::testing::PrintToStringParamName());

TEST_P(Transfers, ScatteredRangesLandWhereTheyShouldAndNowhereElse) {
  for (const uint32_t access : {rings::kWrite, rings::kRead}) {
    for (const uint32_t count : {1U, 31U, 1500U, 40'000U})
      EXPECT_TRUE(Moves(access, ScatteredRanges(count))) << count << " with access " << access;
  }
  EXPECT_EQ(Count("drop_malformed"), 0U);
}

TEST_P(Transfers, RevokingWaitsForNoPeerAndFailsTheTransferUnderWay) {
  for (const uint32_t access : {rings::kWrite, rings::kRead}) {
    LinkIfPossible(access);
    StartHeld(access);
    ASSERT_EQ(bob_.Request({.opcode = Opcode::kRevoke, .tag = grant_.generation}).status, 0);
    const std::string reused(LargeClient::kHalf, '!');
    std::memcpy(bob_.in.data(), reused.data(), reused.size());
    Sending(access).ReleaseSends();
    EXPECT_EQ(ann_.Await(1)[0].cause, Cause::kRevoked);
    EXPECT_EQ(std::memcmp(bob_.in.data(), reused.data(), reused.size()), 0);
    EXPECT_EQ(memmem(ann_.out.data(), ann_.out.size(), reused.data(), 16), nullptr);

    grant_ = bob_.Request(bob_.ShareEntry()).grant();
    EXPECT_TRUE(Moves(access, ScatteredRanges(20)));
  }
}

class TransfersOnRc : public Transfers {};

INSTANTIATE_TEST_SUITE_P(, TransfersOnRc, ::testing::ValuesIn(kWithRc),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(TwoRails, TransfersOnRc,
                         ::testing::Values(Profiles{"Bnxt", Profile::kBnxt, Profile::kBnxt, 2}),
                         ::testing::PrintToStringParamName());

TEST_P(TransfersOnRc, NeitherEngineCopiesAByteOfTheData) {
  const std::vector<rings::Range> ranges = ScatteredRanges(700);
  uint64_t bytes = 0;
  for (const rings::Range& range : ranges) bytes += range.length;
  for (const uint32_t access : {rings::kWrite, rings::kRead}) {
    LinkIfPossible(access);
    const uint64_t copied = Count("bytes_copied");
    const uint64_t direct = Count("rc_bytes_received");
    EXPECT_TRUE(Moves(access, ranges));
    EXPECT_EQ(Count("rc_bytes_received") - direct, bytes);
    // Each engine copies the requests, which a slow machine may send more than once.
    EXPECT_LT(Count("bytes_copied") - copied, bytes / 20);
  }
}

TEST_P(TransfersOnRc, OneSurvivesALinkThatIsKilledUnderIt) {
  for (const uint32_t access : {rings::kWrite, rings::kRead}) {
    LinkIfPossible(access);
    const uint64_t recovered = Count("flows_recovered");
    StartHeld(access);
    far_.devices[0]->HaltReliablePairs();
    Sending(access).ReleaseSends();
    EXPECT_TRUE(Arrived(access, ScatteredRanges(20)));
    EXPECT_GT(Count("flows_recovered"), recovered);
  }
}

TEST_P(TransfersOnRc, ACancelledOneGivesItsMemoryBack) {
  for (const uint32_t access : {rings::kWrite, rings::kRead}) {
    LinkIfPossible(access);
    const uint64_t number = StartHeld(access);
    ann_.Post(rings::SendEntry{
        .peer = bob_.address().incarnation, .opcode = Opcode::kCancelTransfer, .tag = number});
    EXPECT_EQ(ann_.Await(2)[1].cause, Cause::kCancelled);
    const std::string reused(LargeClient::kHalf, '!');
    std::memcpy(ann_.out.data(), reused.data(), reused.size());
    Sending(access).ReleaseSends();
    ASSERT_EQ(bob_.Request({.opcode = Opcode::kRevoke, .tag = grant_.generation}).status, 0);
    EXPECT_EQ(std::memcmp(ann_.out.data(), reused.data(), reused.size()), 0);
    EXPECT_EQ(memmem(bob_.in.data(), bob_.in.size(), reused.data(), 16), nullptr);
    grant_ = bob_.Request(bob_.ShareEntry()).grant();
  }
}

class BadTransferRequests : public Transfers {};

INSTANTIATE_TEST_SUITE_P(, BadTransferRequests, ::testing::Values(kWithoutRc[0]),
                         ::testing::PrintToStringParamName());

TEST_P(BadTransferRequests, ACorruptOneFailsOnlyItsOwnQueue) {
  using Spoil = std::function<void(rings::SendEntry&, rings::TransferDescriptor&)>;
  const uint64_t foreign = ann_.parts().region;
  const std::vector<std::pair<Opcode, Spoil>> cases = {
      {Opcode::kShare, [](auto& entry, auto&) { entry.region = 0; }},
      {Opcode::kShare, [&](auto& entry, auto&) { entry.region = foreign; }},
      {Opcode::kShare, [](auto& entry, auto&) { ++entry.tag; }},
      {Opcode::kShare, [](auto& entry, auto&) { entry.tag = UINT64_MAX; }},
      {Opcode::kShare, [](auto& entry, auto&) { entry.offset = UINT64_MAX; }},
      {Opcode::kShare, [](auto& entry, auto&) { entry.flags = 0; }},
      {Opcode::kRevoke, [](auto& entry, auto&) { entry.tag = 1; }},
      {Opcode::kTransfer, [&](auto& entry, auto&) { entry.region = foreign; }},
      {Opcode::kTransfer, [](auto& entry, auto&) { entry.offset = 2 * LargeClient::kHalf - 8; }},
      {Opcode::kTransfer, [](auto& entry, auto&) { entry.length = 8; }},
      {Opcode::kTransfer, [](auto& entry, auto&) { ++entry.length; }},
      {Opcode::kTransfer, [&](auto&, auto& list) { list.region = foreign; }},
      {Opcode::kTransfer, [](auto&, auto& list) { list.offset = UINT64_MAX; }},
      {Opcode::kTransfer, [](auto&, auto& list) { ++list.ranges; }},
      {Opcode::kTransfer,
       [](auto& entry, auto& list) {
         list.ranges += rings::kMaxRanges;
         entry.length += rings::kMaxRanges * sizeof(rings::Range);
       }},
      {Opcode::kCancelTransfer, [](auto& entry, auto&) { entry.flags = 0xff; }}};
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto& [opcode, spoil] = cases[i];
    TransferClient rogue(near_, "rogue" + std::to_string(i));
    rings::TransferDescriptor descriptor = Descriptor(rings::kWrite, 1);
    descriptor.region = rogue.parts().region;
    rings::SendEntry entry =
        opcode == Opcode::kTransfer ? rogue.Describe(descriptor, {{0, 0, 1}}) : rogue.ShareEntry();
    entry.opcode = opcode;
    spoil(entry, descriptor);
    rogue.Describe(descriptor, {{0, 0, 1}});
    rogue.Post(entry);
    EXPECT_TRUE(Eventually([&] { return rogue.rings().failure() == rings::Failure::kBadEntry; }))
        << "case " << i;
  }
  EXPECT_TRUE(Moves(rings::kWrite, {{0, 0, 100}}));
}

TEST_P(BadTransferRequests, AnUnmanagedQueueTakesNone) {
  LargeClient plain(near_, "plain", 4096);
  plain.Post(rings::SendEntry{.region = plain.parts().region, .opcode = Opcode::kShare, .tag = 1});
  EXPECT_TRUE(Eventually([&] { return plain.rings().failure() == rings::Failure::kBadEntry; }));
}

TEST_P(BadTransferRequests, OneThatIsOnlyWrongFailsAloneAndMovesNothing) {
  constexpr uint64_t kHalf = LargeClient::kHalf;
  const auto cause = [&](const rings::TransferDescriptor& descriptor, const rings::Range& second) {
    return ann_.Request(ann_.Describe(descriptor, {{0, 0, 8}, second})).cause;
  };
  const rings::TransferDescriptor write = Descriptor(rings::kWrite, 2);
  EXPECT_EQ(cause(write, {8, 8, 0}), Cause::kOutOfBounds);
  EXPECT_EQ(cause(write, {2 * kHalf, 8, 1}), Cause::kOutOfBounds);
  EXPECT_EQ(cause(write, {UINT64_MAX, 8, 2}), Cause::kOutOfBounds);
  EXPECT_EQ(cause(write, {8, kHalf - 1, 2}), Cause::kOutsideGrant);
  EXPECT_EQ(cause(write, {8, UINT64_MAX, 2}), Cause::kOutsideGrant);
  for (const uint32_t access : {0U, rings::kRead | rings::kWrite, UINT32_MAX})
    EXPECT_EQ(cause(Descriptor(access, 2), {8, 8, 8}), Cause::kAccessDenied);
  rings::TransferDescriptor astray = write;
  ++astray.target;
  EXPECT_EQ(cause(astray, {8, 8, 8}), Cause::kUnknownPeer);
  // A cancel may always cross its transfer's end.
  EXPECT_EQ(ann_.Request({.peer = write.target, .opcode = Opcode::kCancelTransfer}).status, 0);
  EXPECT_EQ(std::memcmp(bob_.in.data(), std::string(kHalf, '\0').data(), kHalf), 0);
  EXPECT_TRUE(Moves(rings::kWrite, {{0, 0, 100}}));
}

}  // namespace
}  // namespace rdmad::resources
