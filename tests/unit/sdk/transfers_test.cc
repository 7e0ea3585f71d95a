// Grants, and one-sided reads and writes through them.
#include <fcntl.h>
#include <sys/mman.h>

#include <future>
#include <numeric>

#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

using namespace std::chrono_literals;

struct Memory {
  Memory(Endpoint& endpoint, size_t size, bool filled = false)
      : owner(endpoint.Allocate(size).value()), bytes(owner.get(), size) {
    if (!filled) return;
    std::mt19937_64 random(size);
    for (size_t i = 0; i + 8 <= size; i += 8) {
      const uint64_t word = random() | 0x0101'0101'0101'0101;
      std::memcpy(&bytes[i], &word, sizeof word);
    }
  }
  std::string_view view() const { return {bytes.data(), bytes.size()}; }
  bool untouched() const { return view().find_first_not_of('\0') == std::string_view::npos; }

  std::shared_ptr<char> owner;
  std::span<char> bytes;
};

enum class Link { kOneDaemon, kSoftRc, kUd };

class Transfers : public testing::TestWithParam<Link> {
 protected:
  static std::vector<std::string> Flags() {
    if (GetParam() == Link::kUd) return {"--link", "ud"};
    return {};
  }
  static std::unique_ptr<Endpoint> On(const TestDaemon& daemon, const std::string& path) {
    return Endpoint::Open(daemon.Connect(), path).value();
  }
  static rdmad_status Outcome(absl::StatusOr<Transfer> transfer) {
    return ReasonOf(transfer.ok() ? transfer->Wait(Patiently()) : transfer.status());
  }
  TestDaemon& far() { return GetParam() == Link::kOneDaemon ? alpha : beta; }
  Grant Share(const Memory& memory, const GrantOptions& options = {.read = true, .write = true}) {
    return decode->Share(memory.bytes, options).value();
  }
  rdmad_status Write(std::string_view token, const Memory& from, const std::vector<Range>& ranges) {
    return Outcome(prefill->Write("decode", token, from.bytes, ranges));
  }

  const absl::Status ok;
  TestDaemon alpha{"alpha", nullptr, Flags()};
  TestDaemon beta{"beta", &alpha, Flags()};
  std::unique_ptr<Endpoint> prefill = On(alpha, "g/prefill");
  std::unique_ptr<Endpoint> decode = On(far(), "g/decode");
};

INSTANTIATE_TEST_SUITE_P(, Transfers, testing::Values(Link::kOneDaemon, Link::kSoftRc, Link::kUd));

TEST_P(Transfers, ScatteredRangesLandWhereTheyShouldAndNowhereElse) {
  constexpr size_t kBytes = 24 * kMebibyte;
  const Memory source(*prefill, kBytes, true);
  std::mt19937 random(1);
  for (const auto& [count, longest] : std::vector<std::pair<size_t, size_t>>{
           {1, 1}, {1, kBytes}, {65'536, 40}, {5000, 4000}, {1024, 16'384}, {7, 3 * kMebibyte}}) {
    const Memory target(*decode, kBytes);
    const Grant grant = Share(target);
    std::vector<size_t> slots(count);
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::shuffle(slots, random);
    std::vector<Range> ranges;
    std::string there(kBytes, '\0');
    std::string back(kBytes, '\0');
    for (size_t i = 0; i < count; ++i) {
      const Range range{i * (kBytes / count), slots[i] * (kBytes / count), 1 + random() % longest};
      source.view().copy(&there[range.remote_offset], range.length, range.local_offset);
      source.view().copy(&back[range.local_offset], range.length, range.local_offset);
      ranges.push_back(range);
    }
    ASSERT_EQ(Write(grant.token(), source, ranges), RDMAD_OK) << count;
    ASSERT_TRUE(target.view() == there) << count;
    const Memory copy(*prefill, kBytes);
    ASSERT_EQ(Outcome(prefill->Read("decode", grant.token(), copy.bytes, ranges)), RDMAD_OK);
    ASSERT_TRUE(copy.view() == back) << count;
    ASSERT_EQ(grant.Revoke(), ok);
  }
}

TEST_P(Transfers, OrdinaryMemoryIsCopied) {
  const std::string data = Pattern(9 * kMebibyte + 5);
  const Memory target(*decode, 10 * kMebibyte);
  const Grant grant = Share(target);
  const std::vector<Range> ranges = {{0, 100, 5}, {5, 1000, data.size() - 5}};
  ASSERT_EQ(Outcome(prefill->Write("decode", grant.token(), data, ranges)), RDMAD_OK);
  EXPECT_TRUE(target.view().substr(1000, data.size() - 5) == data.substr(5));
  std::string back(data.size(), 'x');
  ASSERT_EQ(Outcome(prefill->Read("decode", grant.token(), back, ranges)), RDMAD_OK);
  EXPECT_TRUE(back == data);
}

TEST_P(Transfers, TheNoticeArrivesAfterTheData) {
  const Memory source(*prefill, 32 * kMebibyte, true);
  const Memory target(*decode, 32 * kMebibyte);
  const Range all{0, 0, source.bytes.size()};
  // The handle is dropped, and nobody calls that endpoint again.
  ASSERT_EQ(
      prefill->Write("decode", Share(target).token(), source.bytes, {&all, 1}, Notice{"done", 7})
          .status(),
      ok);
  const Message notice = decode->Receive(Patiently()).value();
  EXPECT_TRUE(target.view() == source.view());
  EXPECT_EQ(notice.data, "done");
  EXPECT_EQ(notice.tag, 7);
  EXPECT_EQ(notice.peer.name, "prefill");
  EXPECT_EQ(prefill->Flush(Patiently()), ok);
}

TEST_P(Transfers, AGrantOfAPartCountsFromItsStart) {
  const Memory source(*prefill, 4096, true);
  const Memory target(*decode, 4096);
  const Grant grant = decode->Share(target.bytes.subspan(100, 50), {.write = true}).value();
  EXPECT_EQ(Write(grant.token(), source, {{0, 1, 50}}), RDMAD_OUT_OF_RANGE);
  EXPECT_TRUE(target.untouched());
  EXPECT_EQ(Write(grant.token(), source, {{0, 0, 50}}), RDMAD_OK);
  EXPECT_EQ(target.view().substr(100, 50), source.view().substr(0, 50));
  EXPECT_EQ(std::ranges::count(target.bytes, 0), 4096 - 50);
}

TEST_P(Transfers, EachBadRequestHasItsOwnErrorAndTouchesNoByte) {
  constexpr size_t kBytes = 16 * kMebibyte;
  const Memory source(*prefill, kBytes, true);
  const Memory target(*decode, kBytes);
  const Grant good = Share(target);
  const std::vector<Range> some = {{0, 0, 100}};

  EXPECT_EQ(Write("", source, some), RDMAD_BAD_TOKEN);
  for (size_t i = 0; i < good.token().size(); ++i) {
    std::string damaged(good.token());
    damaged[i] ^= 0x10;
    EXPECT_EQ(Write(damaged, source, some), RDMAD_BAD_TOKEN) << i;
  }
  // The good ranges come first, and fill several parts.
  EXPECT_EQ(Write(good.token(), source, {{0, 0, kBytes - 9}, {0, kBytes - 1, 2}}),
            RDMAD_OUT_OF_RANGE);
  EXPECT_EQ(Write(good.token(), source, {{0, UINT64_MAX - 1, 8}}), RDMAD_OUT_OF_RANGE);
  EXPECT_EQ(Write(good.token(), source, {{UINT64_MAX - 1, 0, 8}}), RDMAD_OUT_OF_RANGE);
  EXPECT_EQ(Write(good.token(), source, std::vector(65'537, some[0])), RDMAD_INVALID_ARGUMENT);
  EXPECT_EQ(Write(Share(target, {.read = true}).token(), source, some), RDMAD_ACCESS_DENIED);
  EXPECT_EQ(
      Outcome(prefill->Read("decode", Share(target, {.write = true}).token(), source.bytes, some)),
      RDMAD_ACCESS_DENIED);
  const Grant brief = Share(target, {.write = true, .lifetime = 1ms});
  ASSERT_TRUE(Eventually([&] { return Write(brief.token(), source, {}) != RDMAD_OK; }));
  EXPECT_EQ(Write(brief.token(), source, some), RDMAD_EXPIRED);

  const auto other = On(far(), "g/other");
  EXPECT_EQ(
      Write(Share(target, {.write = true, .peer = Peer{.name = "other"}}).token(), source, some),
      RDMAD_PERMISSION_DENIED);
  EXPECT_EQ(Outcome(prefill->Write("other", good.token(), source.bytes, some)), RDMAD_STALE_TOKEN);

  ASSERT_EQ(good.Revoke(), ok);
  ASSERT_EQ(good.Revoke(), ok);
  const Grant successor = Share(target, {.write = true, .peer = Peer{.name = "prefill"}});
  EXPECT_EQ(Write(good.token(), source, some), RDMAD_REVOKED);
  EXPECT_TRUE(target.untouched());
  EXPECT_EQ(Write(successor.token(), source, some), RDMAD_OK);
}

TEST_P(Transfers, ATokenFromBeforeARestartFails) {
  const Memory source(*prefill, 4096, true);
  const std::string old(Share(Memory(*decode, 4096)).token());
  ASSERT_EQ(Write(old, source, {{0, 0, 8}}), RDMAD_OK);
  decode.reset();
  decode = On(far(), "g/decode");
  const Memory target(*decode, 4096);
  const Grant fresh = Share(target);
  EXPECT_EQ(Write(old, source, {{0, 0, 8}}), RDMAD_PEER_RESTARTED);
  EXPECT_EQ(Write(old, source, {{0, 0, 8}}), RDMAD_STALE_TOKEN);
  EXPECT_TRUE(target.untouched());
  EXPECT_EQ(Write(fresh.token(), source, {{0, 0, 8}}), RDMAD_OK);
}

TEST_P(Transfers, NoByteLandsAfterRevokeHasReturned) {
  constexpr size_t kBytes = 16 * kMebibyte;
  const Memory source(*prefill, kBytes, true);
  const Memory target(*decode, kBytes);
  const Memory bystander(*decode, kBytes);
  const Grant lasting = Share(bystander);
  const std::vector<Range> endless(60'000, {0, 0, kBytes});
  for (int round = 0; round < 5; ++round) {
    const Grant grant = Share(target);
    Transfer cut = prefill->Write("decode", grant.token(), source.bytes, endless).value();
    Transfer whole =
        prefill->Write("decode", lasting.token(), source.bytes, {endless.data(), 1}).value();
    ASSERT_TRUE(Eventually([&] { return *static_cast<volatile char*>(target.owner.get()) != 0; }));
    ASSERT_EQ(grant.Revoke(), ok);
    std::ranges::fill(target.bytes, 0);
    EXPECT_EQ(ReasonOf(cut.Wait(Patiently())), RDMAD_REVOKED);
    EXPECT_EQ(whole.Wait(Patiently()), ok);
    ASSERT_TRUE(target.untouched());
    ASSERT_TRUE(bystander.view() == source.view());
    std::ranges::fill(bystander.bytes, 0);
  }
}

TEST_P(Transfers, NoByteLandsAfterACancelledReadHasEnded) {
  constexpr size_t kBytes = 16 * kMebibyte;
  const Memory source(*decode, kBytes, true);
  const Memory copy(*prefill, kBytes);
  const Grant grant = Share(source);
  const std::vector<Range> endless(60'000, {0, 0, kBytes});
  Transfer read = prefill->Read("decode", grant.token(), copy.bytes, endless).value();
  ASSERT_TRUE(Eventually([&] { return *static_cast<volatile char*>(copy.owner.get()) != 0; }));
  EXPECT_EQ(read.Wait(kNoWait).code(), absl::StatusCode::kDeadlineExceeded);
  // A message shares the link with it.
  ASSERT_EQ(decode->Send("prefill", Pattern(kMebibyte), Patiently()), ok);
  read.Cancel();
  EXPECT_EQ(ReasonOf(read.Wait(Patiently())), RDMAD_CANCELLED);
  std::ranges::fill(copy.bytes, 0);
  const Memory next(*prefill, kBytes);
  EXPECT_EQ(Outcome(prefill->Read("decode", grant.token(), next.bytes, {endless.data(), 1})),
            RDMAD_OK);
  EXPECT_TRUE(next.view() == source.view());
  EXPECT_TRUE(copy.untouched());
}

TEST_P(Transfers, BuffersMayBeFreedWhileTheyAreInUse) {
  constexpr size_t kBytes = 32 * kMebibyte;
  const Grant grant = Share(Memory(*decode, kBytes));
  const Range all{0, 0, kBytes};
  ASSERT_EQ(prefill->Write("decode", grant.token(), Memory(*prefill, kBytes, true).bytes, {&all, 1})
                .status(),
            ok);
  ASSERT_EQ(prefill->Flush(Patiently()), ok);
  const Memory copy(*prefill, kBytes);
  ASSERT_EQ(Outcome(prefill->Read("decode", grant.token(), copy.bytes, {&all, 1})), RDMAD_OK);
  EXPECT_TRUE(copy.view() == Memory(*prefill, kBytes, true).view());
}

TEST_P(Transfers, ATransferFailsWhenItsTargetCloses) {
  const Memory source(*prefill, kMebibyte, true);
  const Memory target(*decode, kMebibyte);
  const std::vector<Range> endless(60'000, {0, 0, kMebibyte});
  Transfer write = prefill->Write("decode", Share(target).token(), source.bytes, endless).value();
  ASSERT_TRUE(Eventually([&] { return *static_cast<volatile char*>(target.owner.get()) != 0; }));
  decode.reset();
  std::ranges::fill(target.bytes, 0);
  // Closing revokes its grants, and either news can come first.
  EXPECT_THAT(ReasonOf(write.Wait(Patiently())), testing::AnyOf(RDMAD_PEER_CLOSED, RDMAD_REVOKED));
  EXPECT_TRUE(target.untouched());
}

TEST_P(Transfers, ASealedMemfdIsAdopted) {
  const int file = memfd_create("weights", MFD_ALLOW_SEALING);
  const std::string data = Pattern(kMebibyte + 3);
  ASSERT_EQ(write(file, data.data(), data.size()), data.size());
  EXPECT_THAT(std::string(decode->Adopt(file).status().message()), HasSubstr("F_SEAL_SHRINK"));
  ASSERT_EQ(fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK), 0);
  const std::shared_ptr<char> adopted = decode->Adopt(file).value();
  close(file);
  const Grant grant = decode->Share({adopted.get(), data.size()}, {.read = true}).value();
  std::string copy(data.size(), 'x');
  const Range all{0, 0, data.size()};
  ASSERT_EQ(Outcome(prefill->Read("decode", grant.token(), copy, {&all, 1})), RDMAD_OK);
  EXPECT_TRUE(copy == data);
}

TEST_P(Transfers, OnlySharedMemoryCanBeGranted) {
  std::string ordinary(100, 'x');
  EXPECT_THAT(std::string(decode->Share(ordinary, {.read = true}).status().message()),
              HasSubstr("allocate"));
  EXPECT_EQ(ReasonOf(decode->Share(Memory(*decode, 100).bytes, {}).status()),
            RDMAD_INVALID_ARGUMENT);
}

TEST_P(Transfers, ManySmallOnesAreInFlightAtOnce) {
  constexpr size_t kCount = 5000;
  const Memory source(*prefill, kCount * 8, true);
  const Memory target(*decode, kCount * 8);
  const Grant grant = Share(target);
  for (size_t i = 0; i < kCount; ++i) {
    const Range word{i * 8, i * 8, 8};
    ASSERT_EQ(prefill->Write("decode", grant.token(), source.bytes, {&word, 1}).status(), ok);
  }
  ASSERT_EQ(prefill->Flush(Patiently()), ok);
  EXPECT_EQ(target.view(), source.view());
}

TEST(Grants, CountAgainstAQuota) {
  const TestDaemon daemon("alpha", nullptr, {"--quota", "grants=2"});
  auto endpoint = Endpoint::Open(daemon.Connect(), "g/a").value();
  const auto share = [&] { return endpoint->Share(Memory(*endpoint, 100).bytes, {.read = true}); };
  const Grant first = share().value();
  ASSERT_TRUE(share().ok());
  const absl::Status refusal = share().status();
  EXPECT_EQ(ReasonOf(refusal), RDMAD_NO_RESOURCES);
  EXPECT_THAT(std::string(refusal.message()), HasSubstr("grants"));
  ASSERT_TRUE(first.Revoke().ok());
  EXPECT_TRUE(share().ok());
  endpoint = Endpoint::Open(daemon.Connect(), "g/b").value();
  EXPECT_TRUE(Eventually([&] { return share().ok(); }));
}

}  // namespace
}  // namespace rdmad
