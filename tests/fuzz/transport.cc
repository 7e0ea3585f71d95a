// Changes to the packets of a live exchange, and packets out of nowhere.
#include "dataplane/transport/transport.h"

#include <map>
#include <vector>

#include "tests/fuzz/node.h"
#include "tests/fuzz/targets.h"

namespace rdmad::fuzz {
namespace {

// Its messages and buffers are on the heap, where AddressSanitizer guards them.
class End final : public Node, public transport::Client {
 public:
  explicit End(uint32_t number) : Node(number), endpoint_(transport.Open(number, *this)) {}

  void Send(const End& to, uint32_t length) {
    const transport::Message message{.data = Lend(length),
                                     .length = length,
                                     .has_immediate = length % 3 == 0,
                                     .tag_kind = static_cast<uint8_t>(length / 4 % 4),
                                     .user_data = serial_,
                                     .tag = ~serial_};
    transport::StreamHint hint;
    transport.Send(endpoint_, to.address, {&message, 1}, hint, /*unwritten=*/length > 900);
  }
  void Write(const End& to, uint32_t bytes) {
    transport.OnWritten(endpoint_, to.address.incarnation, bytes);
  }
  void Unclaim() { transport.Unclaim(endpoint_); }
  void Offer(uint32_t length) {
    const transport::Buffer buffer{Lend(length), length, length % 2 != 0, serial_};
    if (!transport.Claim(endpoint_, buffer)) transport.Post(endpoint_, {&buffer, 1});
  }

  void OnSent(const transport::Message& message, const transport::Verdict& /*verdict*/) override {
    TakeBack(message.user_data);
  }
  void OnDelivered(const transport::Remote& /*sender*/, std::string_view /*name*/,
                   std::span<const transport::Delivery> all) override {
    for (const transport::Delivery& each : all) {
      Require(each.length <= each.buffer->length || each.room != nullptr,
              "a message is larger than its buffer");
      Require(each.tag_kind != 0 || each.tag == 0, "a message has a tag of no kind");
      if (each.room != nullptr) ReturnRoom(each.room, each.length);
      TakeBack(each.buffer->user_data);
    }
  }
  void OnEmpty(const transport::Buffer& buffer, const transport::Arrival& /*arrival*/) override {
    TakeBack(buffer.user_data);
  }
  std::byte* TakeRoom(uint32_t bytes) override {
    if (bytes % 8 != 0) return nullptr;
    std::vector<std::byte> memory(bytes);
    std::byte* room = memory.data();
    rooms_[room] = std::move(memory);
    return room;
  }
  void ReturnRoom(std::byte* room, uint32_t /*bytes*/) override {
    Require(rooms_.erase(room) == 1, "room came back twice");
  }
  uint32_t FreePages() override { return serial_ % 4; }

 private:
  std::byte* Lend(uint32_t length) {
    return (lent_[++serial_] = std::vector<std::byte>(length)).data();
  }
  void TakeBack(uint64_t serial) { Require(lent_.erase(serial) == 1, "memory came back twice"); }

  transport::Endpoint& endpoint_;
  std::map<uint64_t, std::vector<std::byte>> lent_;
  std::map<std::byte*, std::vector<std::byte>> rooms_;
  uint64_t serial_ = 0;
};

}  // namespace

void FuzzTransport(Input input) {
  std::array<End, 2> ends{End(1), End(2)};
  transport::Time now{};
  while (!input.empty()) {
    const auto choice = input.Get<uint8_t>();
    End& from = ends[choice % 2];
    End& to = ends[1 - choice % 2];
    const int step = choice / 2 % 8;
    if (step == 0) {
      from.Send(to, 4 * input.Get<uint8_t>());
    } else if (step == 1) {
      from.Offer(5 * input.Get<uint8_t>());
    } else if (step == 2) {
      now += std::chrono::microseconds(1 << input.Get<uint8_t>() % 26);
    } else if (step == 3) {
      const auto bytes = input.Bytes(input.Get<uint8_t>());
      from.sent.emplace_front(bytes.begin(), bytes.end());
    } else if (step == 4 && !from.sent.empty() && !from.sent.front().empty()) {
      std::vector<std::byte>& packet = from.sent.front();
      packet[input.Get<uint8_t>() % packet.size()] ^= input.Get<std::byte>();
    } else if (step == 5 && !from.sent.empty()) {
      from.sent.push_back(from.sent.front());
      if (choice / 16 % 2 != 0) from.sent.pop_front();
    } else if (step == 6 && choice / 16 == 0) {
      from.Write(to, 5 * input.Get<uint8_t>());
    } else if (step == 6 && choice / 16 == 1) {
      from.Unclaim();
    } else {
      from.CarryTo(to, now);
    }
    for (End& end : ends) end.Poll(now);
  }
}

}  // namespace rdmad::fuzz
