// Both ends of a direct ring, while something else writes to their memory.
#include "sdk/core/direct_receiver.h"
#include "sdk/core/direct_sender.h"
#include "sdk/core/grants.h"
#include "sdk/core/inbox.h"
#include "sdk/core/outbox.h"
#include "sdk/core/transfers.h"
#include "tests/fuzz/targets.h"

namespace rdmad::fuzz {
namespace {

class IdleMonitor final : public core::Monitor {
 public:
  IdleMonitor() : Monitor({}, /*return_for_signals=*/false) {}

 private:
  bool Advance() override { return false; }
  bool Readable() const override { return false; }
  bool NeedsAttention() const override { return false; }
};

// A message's origin has only to give its room back.
class Origin final : public core::Backend {
 public:
  using Backend::Backend;

 private:
  void Recycle(const core::Arrival& arrival) override { arrival.direct.Release(); }

  bool Flush() override { return false; }
  void FindPeer(const core::Peer&, OnFound) override {}
  core::Error Acquire(const core::Destination&, uint32_t, bool, core::Buffer&) override {
    return {};
  }
  void Transmit(core::Destination&, core::Buffer&, uint32_t, const rings::Envelope&, uint64_t,
                uint32_t) override {}
  void Cancel(const core::Destination&) override {}
  uint64_t arriving_bytes() const override { return 0; }
  void Confirm(uint32_t) override {}
  void StopReceiving() override {}
  void Leave() override {}
  void Close() override {}
  bool ending() const override { return false; }
  void ReportRead(uint64_t) override {}
};

}  // namespace

void FuzzDirectRing(Input input) {
  constexpr size_t kBytes = rings::kDirectOffsets.back();
  const std::shared_ptr<std::byte> memory(
      static_cast<std::byte*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      core::Unmapper{kBytes});
  IdleMonitor monitor;
  const core::Options options;
  core::Outbox outbox(options);
  core::Inbox inbox(/*takes_replies=*/true);
  core::Grants grants(monitor);
  core::Transfers transfers(outbox);
  const auto origin = std::make_shared<Origin>(
      core::Backend::Owner{monitor, options, outbox, inbox, grants, transfers});
  const auto receiver =
      std::make_shared<core::DirectReceiver>(1, core::DirectEnd{memory}, core::Peer(), 8);
  const auto sender = std::make_shared<core::DirectSender>(monitor, outbox, 0);
  sender->Attach(1, {memory});
  Require(sender->accepted(), "the sender does not see that its ring was accepted");
  // A sender delivers at once only after it has taken a message.
  core::Buffer first;
  Require(!sender->Acquire(0, first) && sender->Take(first, 0, {}, 0), "a new ring has no room");
  sender->TakeWaiting();

  std::deque<std::string> sent;
  bool scribbled = false;
  const auto receive = [&] {
    const rdmad_message message = inbox.Take(*inbox.Find({}));
    const auto* const data = static_cast<const std::byte*>(message.data);
    Require(data >= memory.get() + rings::kDirectOffsets.front() &&
                data + message.size <= memory.get() + kBytes,
            "a message lies outside the payloads");
    if (!scribbled) {
      Require(!sent.empty() &&
                  sent.front() ==
                      std::string_view(static_cast<const char*>(message.data), message.size),
              "a message was changed, repeated or reordered");
      sent.pop_front();
    }
    inbox.Release(message.token);
  };
  while (!input.empty()) {
    const uint8_t step = input.Get<uint8_t>() % 8;
    if (step < 3) {
      const std::string data(input.Get<uint16_t>() % 9000, static_cast<char>(sent.size()));
      if (sender->TryDeliver({data.size(), data.data()}, {})) sent.push_back(data);
    } else if (step == 3) {
      receiver->Poll(*origin, inbox);
    } else if (step < 6 && !inbox.empty()) {
      receive();
    } else if (step == 6) {
      memory.get()[input.Get<uint16_t>() % (16 << 10)] = input.Get<std::byte>();
      scribbled = true;
    }
  }

  receiver->OnSenderEnded();
  while (receiver->Poll(*origin, inbox) || !inbox.empty()) {
    while (!inbox.empty()) receive();
  }
  Require(receiver->finished(), "the ring outlasts its sender");
  Require(scribbled || sent.empty(), "a message that succeeded was lost");
}

}  // namespace rdmad::fuzz
