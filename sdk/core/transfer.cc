#include "sdk/core/transfer.h"

namespace rdmad::core {
namespace {

constexpr uint64_t kCopiedBatchBytes = 1 << 20;

Error RangeError(size_t index, const rdmad_range& range, uint64_t offset,
                 const std::string& fault) {
  return {RDMAD_OUT_OF_RANGE, "range " + std::to_string(index) + ", of " +
                                  std::to_string(range.length) + " bytes at offset " +
                                  std::to_string(offset) + ", " + fault +
                                  "; give each as local offset, remote offset and length"};
}

}  // namespace

Error Transfer::Prepare(const rdmad_transfer_request& request, uint32_t access, Backend& backend) {
  const std::optional<Token> token =
      Token::Parse({static_cast<const std::byte*>(request.token), request.token_size});
  if (!token) return BadTokenError();
  if (request.range_count > rings::kMaxRanges) {
    return {RDMAD_INVALID_ARGUMENT,
            std::to_string(request.range_count) +
                " ranges are above the limit of 65536; use several transfers"};
  }
  token_ = *token;
  access_ = access;
  memory_ = static_cast<std::byte*>(request.memory);
  const uint64_t size = request.memory_size;
  ranges_.reserve(request.range_count);
  for (size_t i = 0; i < request.range_count; ++i) {
    const rdmad_range& range = request.ranges[i];
    if (range.local_offset > size || range.length > size - range.local_offset) {
      return RangeError(i, range, range.local_offset,
                        "reaches outside the local buffer of " + std::to_string(size) + " bytes");
    }
    if (range.length > UINT64_MAX - range.remote_offset)
      return RangeError(i, range, range.remote_offset, "overflows at the remote end");
    remote_end_ = std::max(remote_end_, range.remote_offset + range.length);
    rings::Range* last = ranges_.empty() ? nullptr : &ranges_.back();
    if (last != nullptr && last->local_offset + last->length == range.local_offset &&
        last->remote_offset + last->length == range.remote_offset) {
      last->length += range.length;
    } else if (range.length != 0) {
      ranges_.push_back({range.local_offset, range.remote_offset, range.length});
    }
  }
  static_cast<void>(backend.FindShared(memory_, size, shared_));
  return {};
}

std::vector<rings::Range> Transfer::NextToCopy() const {
  std::vector<rings::Range> chosen;
  uint64_t room = kCopiedBatchBytes - sizeof(rings::TransferDescriptor);
  for (size_t i = next_; i < ranges_.size() && room > sizeof(rings::Range); ++i) {
    rings::Range& range = chosen.emplace_back(ranges_[i]);
    room -= sizeof range;
    room -= range.length = std::min(range.length, room);
  }
  return chosen;
}

Error Transfer::PostBatch(Backend& backend) {
  Batch batch{.transfer = this};
  if (copies()) batch.copied = NextToCopy();
  const std::span<const rings::Range> ranges = copies() ? batch.copied : ranges_;
  batch.descriptor_bytes = sizeof(rings::TransferDescriptor) + ranges.size_bytes();
  uint64_t bytes = batch.descriptor_bytes;
  for (const rings::Range& range : batch.copied) bytes += range.length;
  if (Error error = backend.AcquireShared(bytes, batch.buffer)) return error;

  std::byte* const start = batch.buffer.data();
  const rings::TransferDescriptor descriptor{.target = token_.incarnation,
                                             .grant = token_.key,
                                             .region = (copies() ? batch.buffer : shared_).region(),
                                             .offset = (copies() ? batch.buffer : shared_).offset(),
                                             .remote_end = remote_end_,
                                             .access = access_,
                                             .ranges = static_cast<uint32_t>(ranges.size())};
  std::memcpy(start, &descriptor, sizeof descriptor);
  std::byte* list = start + sizeof descriptor;
  if (!copies()) {
    std::ranges::copy(std::as_bytes(ranges), list);
    next_ = ranges_.size();
  }
  uint64_t place = batch.descriptor_bytes;
  for (const rings::Range& range : batch.copied) {
    const rings::Range staged{place, range.remote_offset, range.length};
    std::memcpy(std::exchange(list, list + sizeof staged), &staged, sizeof staged);
    if (access_ == rings::kWrite)
      std::memcpy(start + place, memory_ + range.local_offset, range.length);
    place += range.length;
    rings::Range& rest = ranges_[next_];
    rest = {rest.local_offset + range.length, rest.remote_offset + range.length,
            rest.length - range.length};
    if (rest.length == 0) ++next_;
  }
  posted_ = true;
  Batch& posted = batches_.emplace_back(std::move(batch));
  posted.place = std::prev(batches_.end());
  backend.Post({.user_data = reinterpret_cast<uint64_t>(&posted),
                .region = posted.buffer.region(),
                .offset = posted.buffer.offset(),
                .length = posted.descriptor_bytes,
                .opcode = rings::Opcode::kTransfer});
  return {};
}

void Transfer::EndBatch(Batch& batch, bool whole) {
  if (whole && access_ == rings::kRead) {
    const std::byte* next = batch.buffer.data() + batch.descriptor_bytes;
    for (const rings::Range& range : batch.copied)
      std::memcpy(memory_ + range.local_offset, std::exchange(next, next + range.length),
                  range.length);
  }
  batches_.erase(batch.place);
}

void Transfer::Release() {
  batches_.clear();
  shared_ = {};
  ranges_ = std::vector<rings::Range>();
}

}  // namespace rdmad::core
