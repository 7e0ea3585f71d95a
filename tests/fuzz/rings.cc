// Ring entries and doorbells, to an engine that has a well-behaved client too.
#include "tests/fuzz/targets.h"
#include "tests/null_host/null_host.h"

namespace rdmad::fuzz {
namespace {

constexpr uint32_t kFuzzDepth = 4;
constexpr size_t kFuzzRegionBytes = 3 * testing::NullHost::kMtu;

// Small numbers stand for the handles that exist, which a fuzzer would take long to find.
uint64_t Handle(uint64_t number, uint64_t own) { return number % 4 != 0 ? own : number / 4; }

}  // namespace

void FuzzRings(Input input) {
  testing::NullWire wire;
  testing::NullHost host(wire, false);
  const bool messages = input.Get<uint8_t>() % 2 != 0;
  testing::NullEndpoint& rogue = host.Open(messages, kFuzzDepth, kFuzzRegionBytes);
  testing::NullEndpoint& neighbour = host.Open(messages, kFuzzDepth, kFuzzRegionBytes);
  const uint64_t itself = host.AddPeer(rogue, rogue.address);
  std::array<rings::Completion, 2 * kFuzzDepth> done;
  const auto turn = [&] {
    host.loop().Turn();
    wire.Carry();
    host.Serve();
  };
  while (!input.empty()) {
    const uint8_t step = input.Get<uint8_t>() % 6;
    if (step == 0) {
      rogue.rings.Post(rings::SendEntry{0, Handle(input.Get<uint32_t>(), rogue.region),
                                        static_cast<uint64_t>(input.Get<int16_t>()),
                                        Handle(input.Get<uint32_t>(), itself),
                                        static_cast<uint32_t>(input.Get<int16_t>()), 0,
                                        input.Get<rings::Opcode>(), input.Get<uint8_t>()});
    } else if (step == 1) {
      rogue.rings.Post(rings::ReceiveEntry{0, Handle(input.Get<uint32_t>(), rogue.region),
                                           static_cast<uint64_t>(input.Get<int16_t>()),
                                           static_cast<uint32_t>(input.Get<int16_t>()),
                                           input.Get<uint8_t>()});
    } else if (step == 2) {
      rogue.rings.RingDoorbells();
    } else if (step == 3) {
      rogue.rings.Poll(done);
    } else if (step == 4) {
      const std::span<std::byte> memory = rogue.ring_memory[input.Get<uint8_t>() % 2];
      memory[input.Get<uint16_t>() % memory.size()] = input.Get<std::byte>();
    }
    turn();
  }

  neighbour.rings.Post(rings::ReceiveEntry{0, neighbour.region, 0, testing::NullHost::kMtu});
  neighbour.rings.Post(rings::SendEntry{.region = neighbour.region,
                                        .offset = testing::NullHost::kMtu,
                                        .peer = host.AddPeer(neighbour, neighbour.address),
                                        .length = 8});
  neighbour.rings.RingDoorbells();
  for (int i = 0; i < 32; ++i) turn();
  Require(neighbour.rings.Poll(done) == 2 && done[0].status == 0 && done[1].status == 0,
          "the neighbour was not served");
}

}  // namespace rdmad::fuzz
