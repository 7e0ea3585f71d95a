#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>

#include "rdmad/raw_endpoint.h"
#include "tests/unit/sdk/test_daemon.h"

namespace {
thread_local size_t allocations = 0;
}

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return operator new(size); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace rdmad {
namespace {

class Batch : public testing::Test {
 protected:
  static constexpr uint32_t kDepth = 64;

  std::unique_ptr<RawEndpoint> Open(const std::string& path) {
    auto endpoint = *RawEndpoint::OpenAs(client_, path, {.send_depth = kDepth});
    EXPECT_TRUE(endpoint->Join().ok());
    return endpoint;
  }

  TestDaemon daemon_{"alpha"};
  const Client client_ = daemon_.Connect();
  const std::unique_ptr<RawEndpoint> source_ = Open("g/source");
  const std::unique_ptr<RawEndpoint> sink_ = Open("g/sink");
  const Buffer out_ = *source_->Allocate(kDepth);
  const Buffer in_ = *sink_->Allocate(kDepth);
  const uint64_t peer_ = source_->FindPeer("sink")->peer_id();
};

TEST_F(Batch, MovesMessagesInOrderAndAllocatesNothing) {
  std::array<SendRequest, kDepth> sends;
  std::array<ReceiveRequest, kDepth> receives;
  for (uint32_t i = 0; i < kDepth; ++i) {
    out_.bytes()[i] = static_cast<std::byte>(i + 1);
    sends[i] = {.buffer = &out_, .offset = i, .length = 1, .peer = peer_};
    receives[i] = {.buffer = &in_, .offset = i, .length = 1};
  }
  std::array<rings::Completion, 16> completions;
  const auto round = [&] {
    std::memset(in_.data(), 0, kDepth);
    bool ok = source_->PostSends(sends).ok() &&
              absl::IsResourceExhausted(source_->PostSends(std::span(sends).first(1))) &&
              absl::IsDeadlineExceeded(source_->Wait(kNoWait)) &&
              sink_->PostReceives(receives).ok();
    for (RawEndpoint* endpoint : {sink_.get(), source_.get()}) {
      for (size_t done = 0; ok && done < kDepth;) {
        const auto taken = endpoint->Wait(completions, Patiently());
        ok = taken.ok() && taken->back().status == 0;
        if (ok) done += taken->size();
      }
    }
    return ok && std::memcmp(in_.data(), out_.data(), kDepth) == 0;
  };
  ASSERT_TRUE(round());
  const size_t before = allocations;
  for (int i = 0; i < 50; ++i) ASSERT_TRUE(round());
  EXPECT_EQ(allocations, before);
}

TEST_F(Batch, ABadRequestIsNamedAndNoneIsPosted) {
  const SendRequest good{.buffer = &out_, .length = 1, .peer = peer_};
  const Buffer empty;
  for (const auto& [bad, words] : std::vector<std::pair<SendRequest, std::string>>{
           {{.buffer = &in_}, "another endpoint's"},
           {{.buffer = &empty}, "no buffer"},
           {{.buffer = &out_, .offset = UINT64_MAX, .length = 2}, "outside"},
           {{.buffer = &out_, .flags = 0x80}, "unknown flag"}}) {
    const absl::Status status = source_->PostSends(std::array{good, bad});
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_THAT(status.ToString(),
                testing::AllOf(testing::HasSubstr("request 1"), testing::HasSubstr(words)));
  }
  EXPECT_EQ(source_->rings().send_room(), kDepth);
}

TEST_F(Batch, ABufferGivesItsMemoryBackAndMayOutliveItsEndpoint) {
  const auto regions = [&] { return daemon_.Status().objects().at("memory_regions"); };
  const uint64_t before = regions();
  Buffer buffer = *source_->Allocate(100);
  EXPECT_EQ(regions(), before + 1);
  buffer = *Open("g/brief")->Allocate(100);
  EXPECT_EQ(regions(), before);
  buffer.bytes().back() = std::byte{1};
  EXPECT_EQ(buffer.size(), 100);
}

}  // namespace
}  // namespace rdmad
