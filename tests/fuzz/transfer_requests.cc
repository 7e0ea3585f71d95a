// Ring entries for grants and transfers, from a client whose neighbour has granted it some memory.
#include "tests/fuzz/targets.h"
#include "tests/null_host/null_host.h"

namespace rdmad::fuzz {

void FuzzTransferRequests(Input input) {
  constexpr uint32_t kDepth = 8;
  constexpr size_t kBytes = 1024;
  constexpr size_t kGrantStart = 256;
  constexpr size_t kGrantBytes = 512;
  testing::NullWire wire;
  testing::NullHost host(wire, false);
  testing::NullEndpoint& rogue = host.Open(true, kDepth, kBytes, /*managed=*/true);
  testing::NullEndpoint& neighbour = host.Open(true, kDepth, kBytes, /*managed=*/true);
  host.AddPeer(rogue, rogue.address);
  host.AddPeer(rogue, neighbour.address);
  std::ranges::fill(rogue.memory, std::byte{1});
  std::array<rings::Completion, 2 * kDepth> done;
  const auto turn = [&](int count) {
    for (; count > 0; --count) {
      host.loop().Turn();
      wire.Carry();
      host.Serve();
    }
  };
  const auto ask_as_neighbour = [&](const rings::SendEntry& entry) {
    neighbour.rings.Post(entry);
    neighbour.rings.RingDoorbells();
    turn(4);
    Require(neighbour.rings.Poll(done) == 1 && done[0].status == 0, "the neighbour was not served");
  };
  ask_as_neighbour({.region = neighbour.region,
                    .offset = kGrantStart,
                    .immediate = rings::kRead | rings::kWrite,
                    .opcode = rings::Opcode::kShare,
                    .tag = kGrantBytes});
  // The neighbour's, and the last of its own.
  std::array<rings::GrantKey, 2> keys{done[0].grant()};
  const std::array incarnations{neighbour.address.incarnation, rogue.address.incarnation};

  // Small numbers of either sign reach the edges of a region and of 64 bits.
  const auto number = [&] { return static_cast<uint64_t>(input.Get<int8_t>() * 9); };
  const auto mostly = [&](uint64_t right) { return input.Get<uint8_t>() < 240 ? right : number(); };
  const auto post = [&](const rings::SendEntry& entry) {
    rogue.rings.Post(entry);
    rogue.rings.RingDoorbells();
  };
  while (!input.empty()) {
    const auto choice = input.Get<uint8_t>();
    const int step = choice % 5;
    const size_t whose = choice / 5 % 2;
    if (step == 0) {
      post({.user_data = input.Get<uint8_t>(),
            .region = mostly(rogue.region),
            .offset = number(),
            .peer = mostly(incarnations[whose]),
            .length = static_cast<uint32_t>(number()),
            .immediate = input.Get<uint8_t>(),
            .opcode = static_cast<rings::Opcode>(choice / 10 % 16),
            .flags = static_cast<uint8_t>(mostly(rings::kSignalled)),
            .tag = input.Get<uint8_t>()});
    } else if (step == 1) {
      const uint32_t count = input.Get<uint8_t>() % 4;
      const size_t offset = choice / 10 * 32;
      const rings::TransferDescriptor descriptor{mostly(incarnations[whose]),
                                                 keys[whose],
                                                 mostly(rogue.region),
                                                 mostly(0),
                                                 mostly(0),
                                                 input.Get<uint8_t>() % 4U,
                                                 static_cast<uint32_t>(mostly(count))};
      std::memcpy(&rogue.memory[offset], &descriptor, sizeof descriptor);
      size_t length = sizeof descriptor;
      for (uint32_t i = 0; i < count; ++i, length += sizeof(rings::Range)) {
        const rings::Range range{number(), number(), number()};
        std::memcpy(&rogue.memory[offset + length], &range, sizeof range);
      }
      post({.user_data = input.Get<uint8_t>(),
            .region = mostly(rogue.region),
            .offset = mostly(offset),
            .length = static_cast<uint32_t>(mostly(length)),
            .opcode = rings::Opcode::kTransfer});
    } else if (step == 2) {
      for (const rings::Completion& each : std::span(done).first(rogue.rings.Poll(done))) {
        if (each.opcode == rings::Opcode::kShare) keys[1] = each.grant();
      }
    } else if (step == 3) {
      rogue.memory[input.Get<uint16_t>() % kBytes] = input.Get<std::byte>();
    }
    turn(step == 4 ? 8 : 1);
  }

  ask_as_neighbour({.opcode = rings::Opcode::kRevoke, .tag = keys[0].generation});
  std::ranges::fill(neighbour.memory.subspan(kGrantStart, kGrantBytes), std::byte{0});
  turn(16);
  Require(std::ranges::count(neighbour.memory, std::byte{0}) == kBytes,
          "a byte has changed outside a live grant");
}

}  // namespace rdmad::fuzz
