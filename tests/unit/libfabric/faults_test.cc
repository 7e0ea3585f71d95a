// Peers and daemons that go, floods, and senders that break the rules.
#include "sdk/core/async/frame.h"
#include "tests/unit/libfabric/rank.h"

namespace rdmad {
namespace {

using Faults = Pair;
INSTANTIATE_TEST_SUITE_P(, Faults, testing::Values(Path::kDirectRing, Path::kTwoDaemons));

// By context.
std::map<uintptr_t, Entry> NextEntries(const Rank& rank, int count) {
  std::map<uintptr_t, Entry> entries;
  while (count-- > 0) {
    const Entry entry = rank.Next();
    entries[reinterpret_cast<uintptr_t>(entry.op_context)] = entry;
  }
  return entries;
}

TEST_P(Faults, APeerThatGoesFailsAllThatWaitsForItAndNothingElse) {
  const std::string large = Pattern(kMebibyte);
  std::string place(kMebibyte, '!'), other(5, '!');
  ann.Send(to_bob, 1, large, 1);
  ann.Post(place, 2, 2, to_bob);
  ann.Post(other, 9, 9);
  bob.Send(to_ann, 3, large);
  bob.Inject(to_ann, 4, "last words");
  bob.CloseEndpoint();

  EXPECT_THAT(NextEntries(ann, 2), testing::ElementsAre(testing::Key(1), testing::Key(2)));
  EXPECT_EQ(ann.Receive(4, 100, to_bob), "last words");
  ann.Post(place, 3, 3);
  ann.Send(to_bob, 1, "more", 4);
  ASSERT_EQ(ann.PostWithFlags(FI_PEEK, 5, 5, {}, to_bob), 0);
  for (const auto& [context, entry] : NextEntries(ann, 3)) {
    EXPECT_EQ(entry.err, FI_ECONNRESET) << context;
    EXPECT_THAT(entry.reason, HasSubstr("has closed its endpoint, or has died"));
  }
  EXPECT_EQ(fi_tinject(ann.endpoint, "x", 1, to_bob, 1), -FI_ECONNRESET);

  const Rank eve(far());
  eve.Inject(eve.Insert(ann.address), 9, "alive");
  EXPECT_EQ(ann.Next().op_context, Context(9));
  EXPECT_EQ(other, "alive");
}

TEST_P(Faults, APeerMayCloseInTheMiddleOfAStream) {
  const std::jthread closer([&] {
    for (int i = 0; i < 1000; ++i) bob.Receive(1);
    bob.CloseEndpoint();
  });
  ssize_t result = 0;
  const Deadline deadline = Patiently();
  while ((result == 0 || result == -FI_EAGAIN) && Deadline::clock::now() < deadline)
    result = fi_tinject(ann.endpoint, "stream", 6, to_bob, 1);
  EXPECT_EQ(result, -FI_ECONNRESET);
}

TEST_F(TwoDaemons, APeerWhoseDaemonHasDiedIsUnreachable) {
  const Rank ann(alpha), bob(beta);
  const fi_addr_t to_bob = ann.Insert(bob.address);
  const std::string large = Pattern(kMebibyte);
  ann.Send(to_bob, 1, large);
  bob.Peek(1);
  beta.Stop(SIGKILL);
  EXPECT_EQ(ann.Next().err, FI_EHOSTUNREACH);
}

TEST_P(Faults, PeekingForAPeerThatHasGoneEndsInAnError) {
  bob.CloseEndpoint();
  int error = 0;
  EXPECT_TRUE(Eventually([&] {
    EXPECT_EQ(ann.PostWithFlags(FI_PEEK, 5, 5, {}, to_bob), 0);
    return (error = ann.Next().err) != FI_ENOMSG;
  }));
  EXPECT_EQ(error, FI_ECONNRESET);
}

TEST_P(Faults, AnInjectThatFailsLaterHasAnEntryWithNoContext) {
  const Rank eve(alpha);
  bob.CloseEndpoint();
  eve.Inject(eve.Insert(bob.address), 1, "x");
  EXPECT_EQ(fi_cntr_wait(eve.sent, 1, 30'000), -FI_EAVAIL);
  const Entry entry = eve.Next();
  EXPECT_EQ(std::pair(entry.err, entry.op_context), std::pair(FI_ECONNRESET, Context(0)));
}

TEST_P(Faults, ADeadDaemonFailsEverythingButWhatHasArrived) {
  const std::string large = Pattern(kMebibyte);
  std::string place(8, '!');
  bob.Inject(to_ann, 4, "arrived");
  ann.Peek(4);
  ann.Send(to_bob, 1, large, 1);
  ann.Post(place, 2, 2);
  alpha.Stop(SIGKILL);
  std::map<uintptr_t, Entry> entries = NextEntries(ann, 2);
  ann.Send(to_bob, 1, "more", 3);
  ann.Post(place, 2, 4);
  entries.merge(NextEntries(ann, 2));
  EXPECT_EQ(entries.size(), 4);
  for (const auto& [context, entry] : entries) {
    EXPECT_EQ(entry.err, FI_ENETDOWN) << context;
    EXPECT_THAT(entry.reason, HasSubstr("has stopped"));
  }
  EXPECT_EQ(ann.Receive(4), "arrived");
}

TEST_P(Faults, AFloodHoldsBackItsSenderAloneAndIsAllThereAfterwards) {
  constexpr size_t kSize = 8192;
  constexpr uint64_t kFitting = core::kCreditBytes / (kSize + core::PassedOver::kBookkeepingBytes);
  const std::string data = Pattern(kSize);
  // Up to an eighth of the credit may be on its way back from earlier messages.
  uint64_t sent = 0;
  for (; sent < kFitting * 7 / 8; ++sent) ann.Inject(to_bob, sent, data);
  for (int refusals = 0; refusals < 2 && sent <= kFitting; ++refusals) {
    bob.Peek(sent - 1);
    EXPECT_EQ(fi_cntr_wait(ann.sent, UINT64_MAX, 10), -FI_ETIMEDOUT);
    for (; fi_tinject(ann.endpoint, data.data(), kSize, to_bob, sent) == 0 && sent <= kFitting;
         ++sent)
      refusals = 0;
  }
  EXPECT_LE(sent, kFitting);

  const Rank eve(alpha);
  const std::string large = Pattern(kMebibyte);
  eve.Send(eve.Insert(bob.address), UINT64_MAX, large);
  EXPECT_TRUE(bob.Receive(UINT64_MAX, kMebibyte) == large);
  while (sent-- > 0) ASSERT_TRUE(bob.Receive(sent, kSize) == data);
  ann.Inject(to_bob, 1, data);
  EXPECT_TRUE(bob.Receive(1, kSize) == data);
}

TEST_P(Faults, ALaterTagOvertakesMoreSendsThanTheCreditHolds) {
  constexpr int kCount = 2000;
  const std::string data = Pattern(50'000);
  for (int i = 0; i < kCount; ++i) ann.Send(to_bob, 1, data);
  ann.Send(to_bob, 2, "first");
  EXPECT_EQ(bob.Receive(2), "first");
  for (int i = 0; i < kCount; ++i) ASSERT_TRUE(bob.Receive(1, data.size()) == data);
}

TEST_P(Faults, TransfersGoOnThroughAHandOver) {
  const std::string data = Pattern(30 * kMebibyte);
  for (TestDaemon* daemon : {&alpha, &beta}) {
    std::string place(data.size(), '!');
    bob.Post(place, 1, 0, to_ann);
    ann.Send(to_bob, 1, data);
    daemon->HandOver();
    EXPECT_EQ(bob.Next().err, 0);
    EXPECT_EQ(ann.Next().err, 0);
    EXPECT_TRUE(place == data);
  }
}

class Rogue : public TwoDaemons {
 protected:
  // An ordinary endpoint, which writes its frames by hand.
  class Sender {
   public:
    Sender(const TestDaemon& daemon, const Rank& target) : to_{.address = target.address} {
      EXPECT_EQ(rdmad_open(daemon.run_directory().c_str(), "", nullptr, &endpoint_), 0);
    }
    ~Sender() { rdmad_free(endpoint_); }

    rdmad_address address() const {
      rdmad_info info;
      rdmad_endpoint_info(endpoint_, &info);
      return info.address;
    }
    void Send(const std::string& bytes) const {
      EXPECT_EQ(rdmad_post_peer(endpoint_, &to_, bytes.data(), bytes.size(), RDMAD_FOREVER), 0);
    }
    // Of the next that is no probe.
    core::FrameKind NextKind() const {
      for (rdmad_message message; rdmad_recv(endpoint_, &message, 30'000'000'000) == 0;) {
        core::Frame frame;
        std::memcpy(&frame, message.data, sizeof frame);
        rdmad_message_release(endpoint_, &message);
        if (frame.kind != core::FrameKind::kProbe) return frame.kind;
      }
      return core::FrameKind::kInvalid;
    }

   private:
    rdmad_endpoint* endpoint_ = nullptr;
    rdmad_peer to_;
  };

  static std::string Bytes(const core::Frame& frame, size_t body = 0) {
    return std::string(reinterpret_cast<const char*>(&frame), sizeof frame) +
           std::string(body, 'x');
  }

  const Rank bob{alpha};
  std::string place = std::string(8, '!');
};

TEST_F(Rogue, ASenderThatBreaksARuleIsGivenUpAndToldSo) {
  using Kind = core::FrameKind;
  constexpr uint8_t kTagged = core::Frame::kHasTag;
  const std::vector<std::vector<std::string>> cases{
      {"short"},
      {Bytes({.version = 7, .kind = Kind::kMessage})},
      {Bytes({.kind = static_cast<Kind>(99)})},
      {Bytes({.kind = Kind::kMessage, .size = 9}, 8)},
      {Bytes({.kind = Kind::kMessage, .size = kMebibyte}, kMebibyte)},
      {Bytes({.kind = Kind::kOffer, .size = 9}, 1)},
      {Bytes({.kind = Kind::kRequest, .size = 9})},
      {Bytes({.kind = Kind::kPiece}, 1)},
      {Bytes({.kind = Kind::kAcknowledgement})},
      {Bytes({.kind = Kind::kCredit, .size = 1})},
      {Bytes({.kind = Kind::kOffer, .flags = kTagged, .size = 8, .tag = 1}),
       Bytes({.kind = Kind::kPiece}, 9)},
      std::vector(130, Bytes({.kind = Kind::kMessage, .size = 256 << 10}, 256 << 10))};
  std::list<Sender> senders;
  for (const std::vector<std::string>& frames : cases) {
    const Sender& sender = senders.emplace_back(beta, bob);
    bob.Post(place, 1, senders.size(), bob.Insert(sender.address()));
    for (const std::string& frame : frames) sender.Send(frame);
    sender.Send(Bytes({.kind = Kind::kMessage, .flags = kTagged, .size = 8, .tag = 1}, 8));
  }
  for (const auto& [context, entry] : NextEntries(bob, cases.size()))
    EXPECT_THAT(entry.reason, HasSubstr("of one release")) << context;
  EXPECT_EQ(place, "!!!!!!!!");
  senders.front().Send(Bytes({.kind = Kind::kProbe}));
  EXPECT_EQ(senders.front().NextKind(), Kind::kReset);
}

TEST_F(Rogue, APeerThatHasGivenUsUpEndsTheWaitForIt) {
  const Sender sender(beta, bob);
  bob.Post(place, 1, 0, bob.Insert(sender.address()));
  sender.Send(Bytes({.kind = core::FrameKind::kReset}));
  EXPECT_EQ(bob.Next().err, FI_EHOSTUNREACH);
}

}  // namespace
}  // namespace rdmad
