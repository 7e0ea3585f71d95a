// Memory that the daemon shares, and sends in place.
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

class Allocate : public TwoDaemons {
 protected:
  static constexpr size_t kBytes = 3 * kMebibyte;

  std::shared_ptr<char> Filled() const {
    std::shared_ptr<char> memory = front->Allocate(kBytes).value();
    EXPECT_EQ(std::count(memory.get(), memory.get() + kBytes, 0), kBytes);
    pattern.copy(memory.get(), kBytes);
    return memory;
  }
  uint64_t Regions() const { return alpha.Status().objects().at("memory_regions"); }

  const std::string pattern = Pattern(kBytes);
  std::unique_ptr<Endpoint> front = On(alpha, "g/front");
  const std::unique_ptr<Endpoint> cache = On(beta, "g/cache");
};

TEST_F(Allocate, AnyPartIsSentWithNoBufferOfTheLibrarys) {
  const std::shared_ptr<char> memory = Filled();
  const uint64_t regions = Regions();
  for (const auto& [offset, size] : std::vector<std::pair<size_t, size_t>>{
           {0, kBytes}, {1, 4097}, {7, 70'001}, {kBytes - 5000, 5000}, {9, 64}, {kBytes, 0}}) {
    ASSERT_EQ(front->Send("cache", {memory.get() + offset, size}, Patiently()), ok);
    EXPECT_TRUE(Take(*cache).data == pattern.substr(offset, size)) << offset;
    EXPECT_EQ(Regions(), regions);
  }
}

TEST_F(Allocate, WhatWasPostedOutlastsTheBufferWhichThenGoesBack) {
  const uint64_t regions = Regions();
  constexpr int kCount = 40;  // More than the receiver takes in before it reads.
  std::shared_ptr<char> memory = Filled();
  for (int i = 0; i < kCount; ++i)
    ASSERT_EQ(front->Post("cache", {memory.get(), kBytes}, Patiently()), ok);
  memory = nullptr;
  for (int i = 0; i < kCount; ++i) ASSERT_TRUE(Take(*cache).data == pattern);
  EXPECT_EQ(front->Flush(Patiently()), ok);
  EXPECT_TRUE(Eventually([&] { return Regions() == regions; }));
}

TEST_F(Allocate, ItIsOrdinaryMemoryOnceItsOpeningHasEnded) {
  const std::shared_ptr<char> memory = Filled();
  ASSERT_EQ(front->Close(), ok);
  EXPECT_EQ(front->Allocate(1).status().code(), absl::StatusCode::kFailedPrecondition);
  ASSERT_EQ(front->Reopen(), ok);
  ASSERT_EQ(front->Send("cache", {memory.get(), kBytes}, Patiently()), ok);
  EXPECT_TRUE(Take(*cache).data == pattern);
  front = nullptr;
  EXPECT_TRUE(std::string_view(memory.get(), kBytes) == pattern);
}

TEST_F(Allocate, OrderHoldsWhileALocalPeerGetsItsDirectRing) {
  const auto local = On(alpha, "g/local");
  const std::shared_ptr<char> memory = Filled();
  constexpr size_t kCount = 200;
  for (size_t i = 0; i < kCount; ++i)
    ASSERT_EQ(front->Post("local", {memory.get() + i, 100'000}, Patiently()), ok);
  for (size_t i = 0; i < kCount; ++i) ASSERT_TRUE(Take(*local).data == pattern.substr(i, 100'000));
}

TEST_F(Allocate, ImpossibleSizesAreRefused) {
  EXPECT_EQ(front->Allocate(0).status().code(), absl::StatusCode::kInvalidArgument);
  EXPECT_FALSE(front->Allocate(SIZE_MAX).ok());
  EXPECT_EQ(front->Send("cache", "still works", Patiently()), ok);
  EXPECT_EQ(Take(*cache).data, "still works");
}

}  // namespace
}  // namespace rdmad
