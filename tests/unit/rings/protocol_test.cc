// Both ends of each ring on one thread, against a model. RC_PARAMS=seed=N chooses other cases.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <vector>

#include "common/rings/completion_writer.h"
#include "common/rings/endpoint_rings.h"
#include "common/rings/work_reader.h"

namespace rdmad::rings {
namespace {

constexpr uint32_t kQueue = 0xabcde;
constexpr uint64_t kLaps = 20;  // The index wraps after 8.

// RapidCheck prints the seed.
template <typename Property>
bool Holds(Property property) {
  setenv("RC_PARAMS", "seed=1 max_success=200", /*replace=*/0);
  return rc::check(property);
}

uint32_t AnyDepth() { return *rc::gen::element(1U, 2U, 4U, 16U, 64U); }

std::vector<uint8_t> AnyScript() {
  return *rc::gen::container<std::vector<uint8_t>>(
      rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint8_t>()));
}

class Memory {
 public:
  explicit Memory(size_t bytes) : lines_(bytes / kApart + 1) {}
  std::byte* data() { return lines_.front().bytes.data(); }

 private:
  struct alignas(kApart) Line {
    std::array<std::byte, kApart> bytes{};
  };
  std::vector<Line> lines_;
};

struct WorkRings {
  explicit WorkRings(uint32_t depth) : shape{kQueue, depth, depth} {}

  QueuePairHeader& header() { return *shape.header(memory.data()); }
  bool TryPark() { return rings::TryPark(header(), sends, receives); }

  QueuePairShape shape;
  Memory memory{shape.bytes()};
  SendReader sends{memory.data(), shape};
  ReceiveReader receives{memory.data(), shape};
  SendWriter send_writer{memory.data(), shape};
  ReceiveWriter receive_writer{memory.data(), shape};
};

struct CompletionRing {
  explicit CompletionRing(uint32_t depth) : shape{kQueue, depth} {}

  CompletionHeader& header() { return *shape.header(memory.data()); }
  void Push() {
    writer.Push([&](Completion& entry) { entry.user_data = pushed++; });
  }
  // Says whether the client must be woken.
  bool Complete() {
    EXPECT_EQ(writer.Reserve(1), 1U);
    Push();
    return writer.Publish();
  }
  size_t Poll(size_t most) {
    std::vector<Completion> entries(most);
    entries.resize(reader.Poll(entries));
    for (const Completion& entry : entries) in_order &= entry.user_data == polled++;
    return entries.size();
  }

  CompletionShape shape;
  Memory memory{shape.bytes()};
  CompletionWriter writer{memory.data(), shape};
  CompletionReader reader{memory.data(), shape};
  uint64_t pushed = 0;
  uint64_t polled = 0;
  bool in_order = true;
};

TEST(Doorbell, HasItsFieldsAtFixedBits) {
  EXPECT_EQ((Doorbell{0x123456, 0x78, 0x9abcdef0}.Pack()), 0x9abcdef078123456U);
  EXPECT_EQ((Doorbell{0xffffffff, 0, 0}.Pack()), kMaxQueueId);
  EXPECT_TRUE(Holds([](uint64_t word) { RC_ASSERT(Doorbell::Unpack(word).Pack() == word); }));
}

template <typename Entry>
void CheckWorkRing(WorkRings& rings, WorkWriter<Entry>& writer, WorkReader<Entry>& reader) {
  const uint32_t depth = writer.depth();
  uint64_t posted = 0, rung = 0, seen = 0, taken = 0, retired = 0;
  bool parked = false;
  const auto step = [&](uint8_t choice) {
    const uint32_t count = choice / 6 + 1;
    if (choice % 6 == 0) {
      for (uint32_t i = 0; i < count; ++i) {
        const bool fits = posted - retired < depth;
        RC_ASSERT(writer.Post(Entry{.user_data = posted}) == fits);
        posted += fits ? 1 : 0;
      }
    } else if (choice % 6 == 1) {
      const bool wake = parked && rung != posted;
      RC_ASSERT(writer.RingDoorbell() == wake);
      parked &= !wake;
      rung = posted;
    } else if (choice % 6 == 2) {
      RC_ASSERT(reader.Refresh());
      seen = rung;
    } else if (choice % 6 == 3) {
      for (uint32_t i = 0; i < count && taken < seen; ++i, ++taken) {
        RC_ASSERT(reader.TakeEach(1, [&](const auto& entry) { return entry.user_data == taken; }) ==
                  1U);
      }
    } else if (choice % 6 == 4) {
      retired = std::min(retired + count, taken);
      writer.Retire({.retired = static_cast<uint32_t>(FirstIndex(depth) + retired)});
    } else {
      parked = rings.TryPark();
      RC_ASSERT(parked == (seen == rung));
    }
    RC_ASSERT(reader.pending() == seen - taken);
    RC_ASSERT(writer.room() == depth - (posted - retired));
  };
  std::vector<uint8_t> script = AnyScript();
  script.insert(script.end(), {0, 1, 2, 3, 4});  // So that any script moves.
  while (retired < kLaps * depth) {
    for (const uint8_t choice : script) step(choice);
  }
}

TEST(WorkRing, SendsFollowTheModelThroughTheIndexWrap) {
  EXPECT_TRUE(Holds([] {
    WorkRings rings(AnyDepth());
    CheckWorkRing(rings, rings.send_writer, rings.sends);
  }));
}

TEST(WorkRing, ReceivesFollowTheModelThroughTheIndexWrap) {
  EXPECT_TRUE(Holds([] {
    WorkRings rings(AnyDepth());
    CheckWorkRing(rings, rings.receive_writer, rings.receives);
  }));
}

TEST(WorkRing, IndexWrapsAfterEightLaps) {
  WorkRings rings(4);
  for (uint32_t posted = 1; posted <= 8 * 4; ++posted) {
    EXPECT_NE(Doorbell::Unpack(rings.header().send_doorbell).index, 0U);
    ASSERT_TRUE(rings.send_writer.Post({}));
    EXPECT_FALSE(rings.send_writer.RingDoorbell());
    rings.send_writer.Retire({.retired = FirstIndex(4) + posted});
  }
  EXPECT_EQ(Doorbell::Unpack(rings.header().send_doorbell).index, 0U);
}

TEST(WorkRing, ReceiveCountStopsAt255) {
  WorkRings rings(512);
  for (int i = 0; i < 300; ++i) ASSERT_TRUE(rings.receive_writer.Post({}));
  EXPECT_FALSE(rings.receive_writer.RingDoorbell());
  EXPECT_EQ(Doorbell::Unpack(rings.header().receive_doorbell).extra, 255);
  ASSERT_TRUE(rings.receives.Refresh());
  EXPECT_EQ(rings.receives.pending(), 300U);
}

TEST(WorkRing, CorruptDoorbellsAreRefusedAndChangeNothing) {
  constexpr uint32_t kTail = FirstIndex(8) + 3;
  for (const Doorbell& bell :
       {Doorbell{kQueue + 1, 0, kTail + 1}, Doorbell{kQueue, 0, kTail - 1},
        Doorbell{kQueue, 0, kTail + 6}, Doorbell{kQueue, 2, kTail + 1}, Doorbell{}}) {
    WorkRings rings(8);
    rings.header().send_doorbell = Doorbell{kQueue, 0, kTail}.Pack();
    rings.header().receive_doorbell = Doorbell{kQueue, 3, kTail}.Pack();
    ASSERT_TRUE(rings.sends.Refresh() && rings.receives.Refresh());
    rings.header().send_doorbell = rings.header().receive_doorbell = bell.Pack();
    EXPECT_FALSE(rings.sends.Refresh()) << std::hex << bell.Pack();
    EXPECT_FALSE(rings.receives.Refresh()) << std::hex << bell.Pack();
    EXPECT_EQ(rings.sends.pending(), 3U);
    EXPECT_EQ(rings.receives.pending(), 3U);
  }
}

TEST(WorkRing, NoDoorbellOffersMoreThanTheDepth) {
  EXPECT_TRUE(Holds([](const std::vector<int8_t>& indexes) {
    WorkRings rings(AnyDepth());
    const uint32_t depth = rings.shape.send_depth;
    for (const int8_t index : indexes) {
      rings.header().send_doorbell = Doorbell{kQueue, 0, FirstIndex(depth) + index}.Pack();
      const uint32_t before = rings.sends.pending();
      if (!rings.sends.Refresh()) RC_ASSERT(rings.sends.pending() == before);
      RC_ASSERT(rings.sends.pending() <= depth);
    }
  }));
}

TEST(CompletionRing, NeverOverwritesDeadlocksOrLosesAWakeUp) {
  EXPECT_TRUE(Holds([] {
    CompletionRing ring(AnyDepth());
    const uint32_t depth = ring.shape.depth;
    uint32_t reserved = 0;
    uint64_t published = 0;
    bool armed = false;
    bool parked = false;
    const auto step = [&](uint8_t choice) {
      const uint32_t count = choice / 7 + 1;
      if (choice % 7 == 0) {
        reserved += ring.writer.Reserve(count);
      } else if (choice % 7 == 1) {
        for (uint32_t i = 0; i < count && reserved != 0; ++i, --reserved) ring.Push();
      } else if (choice % 7 == 2) {
        const bool fresh = std::exchange(published, ring.pushed) != ring.pushed;
        const bool wake = ring.writer.Publish();
        RC_ASSERT(wake == (armed && fresh));
        armed &= !wake;
      } else if (choice % 7 == 3) {
        const uint64_t expected = std::min<uint64_t>(count, published - ring.polled);
        RC_ASSERT(ring.Poll(count) == expected);
      } else if (choice % 7 == 4) {
        RC_ASSERT(ring.reader.Arm() == (ring.polled == published));
        armed = true;
      } else if (choice % 7 == 5) {
        ring.writer.Release(std::min(count, reserved));
        reserved -= std::min(count, reserved);
        parked = false;  // The engine made this room itself.
      } else {
        parked = ring.writer.TryPark();
      }
      parked &= !ring.reader.TakeWakeRequest();
      if (parked) RC_ASSERT(ring.writer.Reserve(1) == 0U);
      RC_ASSERT(reserved + ring.pushed - ring.polled <= depth);
    };
    const std::vector<uint8_t> script = AnyScript();
    while (ring.polled < kLaps * depth) {
      for (const uint8_t choice : script) step(choice);
      // A client that has polled until the ring was empty has given back every slot.
      step(2);
      while (ring.polled != published) step(3);
      step(3);
      RC_ASSERT(ring.writer.Reserve(depth) == depth - reserved);
      ring.writer.Release(depth - reserved);
      step(0);
      step(1);
    }
    RC_ASSERT(ring.in_order);
    RC_ASSERT(!ring.writer.corrupt() && ring.reader.failure() == Failure::kNone);
  }));
}

TEST(CompletionRing, CreditIsAQuarterOfALap) {
  CompletionRing ring(16);
  for (int i = 0; i < 16; ++i) ring.Complete();
  EXPECT_EQ(ring.Poll(3), 3U);
  EXPECT_TRUE(ring.writer.TryPark());
  EXPECT_EQ(ring.Poll(1), 1U);
  EXPECT_TRUE(ring.reader.TakeWakeRequest());
  EXPECT_EQ(ring.writer.Reserve(16), 4U);
}

TEST(CompletionRing, ArmingTwiceGivesOneWakeUp) {
  CompletionRing ring(8);
  EXPECT_FALSE(ring.Complete());
  ring.Poll(1);
  EXPECT_TRUE(ring.reader.Arm());
  EXPECT_TRUE(ring.reader.Arm());
  EXPECT_TRUE(ring.Complete());
  EXPECT_FALSE(ring.Complete());
}

TEST(CompletionRing, ArmingWhileAnEntryLandsGetsAWakeUp) {
  CompletionRing ring(8);
  ASSERT_EQ(ring.writer.Reserve(1), 1U);
  ring.Push();
  EXPECT_TRUE(ring.reader.Arm());
  EXPECT_TRUE(ring.writer.Publish());
  EXPECT_EQ(ring.Poll(1), 1U);
}

TEST(CompletionRing, StaysArmedWhileTheClientPollsUntilEmpty) {
  CompletionRing ring(8);
  ring.Complete();
  ring.Complete();
  EXPECT_FALSE(ring.reader.Arm());
  EXPECT_EQ(ring.Poll(8), 2U);
  EXPECT_EQ(ring.Poll(8), 0U);
  EXPECT_TRUE(ring.Complete());
}

TEST(CompletionRing, CorruptDoorbellsFreeNothing) {
  constexpr uint32_t kFirst = FirstIndex(2);
  for (const Doorbell& bell : {Doorbell{kQueue + 1, 0, kFirst + 1}, Doorbell{kQueue, 2, kFirst + 1},
                               Doorbell{kQueue, 0, kFirst + 3}, Doorbell{kQueue, 0, kFirst - 1}}) {
    CompletionRing ring(2);
    ring.Complete();
    ring.Complete();
    ring.header().doorbell = bell.Pack();
    EXPECT_EQ(ring.writer.Reserve(1), 0U) << std::hex << bell.Pack();
    EXPECT_TRUE(ring.writer.corrupt());
    EXPECT_FALSE(ring.writer.TryPark());
  }
}

TEST(CompletionRing, ImpossibleOwnerBitsAreReportedForGood) {
  for (int owner = 2; owner < 256; ++owner) {
    CompletionRing ring(4);
    ring.shape.entries(ring.memory.data())->owner = owner;
    EXPECT_EQ(ring.Poll(1), 0U);
    EXPECT_EQ(ring.reader.failure(), Failure::kBadOwnerBits) << owner;
    ring.Complete();
    EXPECT_EQ(ring.Poll(1), 0U);
  }
}

TEST(EndpointRings, WakesAParkedEngineOnceAndDoesNotSleepOnAFailure) {
  WorkRings work(4);
  CompletionRing ring(8);
  int wakeups = 0;
  EndpointRings client(work.memory.data(), work.shape, ring.memory.data(), ring.shape,
                       [&] { ++wakeups; });
  ASSERT_TRUE(work.TryPark());
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(client.Post(SendEntry{}) && client.Post(ReceiveEntry{}));
    client.RingDoorbells();
  }
  EXPECT_EQ(wakeups, 1);

  EXPECT_TRUE(client.Arm());
  work.header().failure = Failure::kDeleted;
  EXPECT_FALSE(client.Arm());
  EXPECT_EQ(client.failure(), Failure::kDeleted);
}

}  // namespace
}  // namespace rdmad::rings
