#include "tests/bench/clients/transfers.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/bench/clients/traffic.h"

namespace rdmad {
namespace {

absl::StatusOr<std::shared_ptr<char>> Filled(Endpoint& endpoint, size_t bytes) {
  RDMAD_ASSIGN_OR_RETURN(std::shared_ptr<char> memory, endpoint.Allocate(bytes));
  std::fill_n(memory.get(), bytes, 'x');
  return memory;
}

std::vector<Range> ShuffledAtBothEnds(size_t blocks, size_t block_bytes) {
  std::mt19937 random(block_bytes);
  std::vector<size_t> remote(blocks);
  std::iota(remote.begin(), remote.end(), 0);
  std::ranges::shuffle(remote, random);
  std::vector<Range> ranges(blocks);
  for (size_t i = 0; i < blocks; ++i)
    ranges[i] = {i * block_bytes, remote[i] * block_bytes, block_bytes};
  std::ranges::shuffle(ranges, random);
  return ranges;
}

}  // namespace

absl::Status ServeBlocks(Endpoint& endpoint, size_t blocks, size_t block_bytes) {
  RDMAD_ASSIGN_OR_RETURN(const std::shared_ptr<char> memory,
                         Filled(endpoint, blocks * block_bytes));
  RDMAD_ASSIGN_OR_RETURN(const Grant grant, endpoint.Share({memory.get(), blocks * block_bytes},
                                                           {.read = true, .write = true}));
  for (;;) {
    RDMAD_ASSIGN_OR_RETURN(const Message request, endpoint.Receive());
    RDMAD_RETURN_IF_ERROR(
        endpoint.Reply(request, request.data == "token" ? grant.token() : std::to_string(blocks)));
  }
}

absl::StatusOr<double> MeasureTransfers(Endpoint& endpoint, bool write, size_t block_bytes,
                                        double seconds) {
  RDMAD_ASSIGN_OR_RETURN(const std::string count, endpoint.Call("blocks", "count"));
  const size_t blocks = std::stoul(count);
  RDMAD_ASSIGN_OR_RETURN(const std::shared_ptr<char> owner, Filled(endpoint, blocks * block_bytes));
  RDMAD_ASSIGN_OR_RETURN(const std::string token, endpoint.Call("blocks", "token"));
  const std::span<char> memory(owner.get(), blocks * block_bytes);
  const std::vector<Range> ranges = ShuffledAtBothEnds(blocks, block_bytes);
  const auto start = [&] {
    return write ? endpoint.Write("blocks", token, memory, ranges)
                 : endpoint.Read("blocks", token, memory, ranges);
  };
  RDMAD_ASSIGN_OR_RETURN(const double rate, RateInFlight(2, seconds, start, [](Transfer& each) {
                           return each.Wait();
                         }));
  return rate * static_cast<double>(memory.size());
}

}  // namespace rdmad
