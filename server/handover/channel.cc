#include "server/handover/channel.h"

#include <isa-l/crc64.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/os/packets.h"
#include "common/rings/attach.h"
#include "dataplane/transport/wire.h"

namespace rdmad::handover {
namespace {

constexpr size_t kFilesPerPacket = 250;  // The kernel takes 253.
constexpr size_t kMaxBodyBytes = 4096;
constexpr int kSendPatienceMs = 2000;

// The body of a snapshot's packet. Its bytes are in a memfd, the last of its descriptors.
struct Seal {
  uint64_t bytes = 0;
  uint64_t files = 0;
  uint64_t checksum = 0;
};

std::vector<int> NumbersOf(const std::vector<os::Descriptor>& files) {
  std::vector<int> numbers(files.size());
  std::ranges::transform(files, numbers.begin(), &os::Descriptor::get);
  return numbers;
}

uint64_t ChecksumOf(std::span<const std::byte> bytes) {
  return crc64_ecma_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace

Versions Versions::Ours() { return {rings::kVersion, transport::wire::kVersion, kSnapshotVersion}; }

void Welcome::Carry(os::Snapshot& snapshot) {
  std::vector<std::string> names;
  for (const auto& [name, socket] : sockets) names.push_back(name);
  snapshot(node, engines, engines_in_use, names);
  for (const std::string& name : names) snapshot.File(sockets[name]);
}

absl::Status Channel::Send(Step step, std::span<const std::byte> body, std::span<const int> files) {
  std::vector<std::byte> packet(sizeof step);
  std::memcpy(packet.data(), &step, sizeof step);
  packet.insert(packet.end(), body.begin(), body.end());
  while (!os::TrySendPacket<kFilesPerPacket>(socket_.get(), packet, files)) {
    // The next wait finds out why the other end has closed.
    if (step != Step::kGo && (errno == EPIPE || errno == ECONNRESET)) break;
    if (errno != EAGAIN) return os::LastError("cannot write to " + other_);
    if (pollfd room{socket_.get(), POLLOUT}; poll(&room, 1, kSendPatienceMs) == 0)
      return absl::DeadlineExceededError(other_ + " has stopped reading");
  }
  return absl::OkStatus();
}

os::Snapshot Channel::NewSnapshot() {
  return os::Snapshot([this](std::vector<os::Descriptor>& files) {
    if (files.size() < kFilesPerPacket) return absl::OkStatus();
    return Send(Step::kFiles, {}, NumbersOf(std::exchange(files, {})));
  });
}

absl::Status Channel::Send(Step step, const os::Snapshot& snapshot) {
  RDMAD_RETURN_IF_ERROR(snapshot.status());
  std::vector<int> files = NumbersOf(snapshot.files());
  const os::Descriptor memory(memfd_create("rdmad-snapshot", MFD_CLOEXEC));
  for (std::span<const std::byte> rest = snapshot.saved(); !rest.empty();) {
    const ssize_t written = write(memory.get(), rest.data(), rest.size());
    if (written < 0) return os::LastError("cannot write a snapshot");
    rest = rest.subspan(written);
  }
  files.push_back(memory.get());
  const Seal seal{snapshot.saved().size(), snapshot.file_count(), ChecksumOf(snapshot.saved())};
  return Send(step, std::as_bytes(std::span(&seal, 1)), files);
}

void Channel::GiveUp(const absl::Status& reason) {
  const absl::string_view text = reason.message().substr(0, kMaxBodyBytes);
  Send(Step::kGiveUp, std::as_bytes(std::span(text))).IgnoreError();
}

absl::StatusOr<Channel::Packet> Channel::Await(Step step, const Patience& patience) {
  Packet packet;
  for (const os::Clock::time_point give_up = os::Clock::now() + patience.in_all;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        std::min(patience.for_silence, give_up - os::Clock::now()));
    std::array<pollfd, 2> watched{{{socket_.get(), POLLIN}, {stop_, POLLIN}}};
    if (left.count() <= 0 ||
        poll(watched.data(), watched.size(), static_cast<int>(left.count())) == 0)
      return absl::DeadlineExceededError(other_ + " did not answer in time");
    if (watched[1].revents != 0) return absl::CancelledError("the daemon is stopping");

    Step came{};
    packet.body.resize(kMaxBodyBytes);
    std::array<iovec, 2> parts{{{&came, sizeof came}, {packet.body.data(), packet.body.size()}}};
    std::vector<os::Descriptor> files;
    const ssize_t size = os::ReceivePacket<kFilesPerPacket>(socket_.get(), parts, files);
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET))
      continue;  // A reset comes before the last packets.
    vanished_ = size <= 0;
    if (vanished_) return absl::UnavailableError(other_ + " has ended");
    packet.body.resize(size - std::min<size_t>(size, sizeof came));
    std::ranges::move(files, std::back_inserter(packet.files));
    if (came == step) return packet;
    if (came == Step::kGiveUp) return absl::AbortedError(packet.body);
    if (came != Step::kWorking && came != Step::kFiles)
      return absl::DataLossError(other_ + " has sent something out of turn");
  }
}

absl::StatusOr<os::Snapshot> Channel::AwaitSnapshot(Step step, const Patience& patience) {
  RDMAD_ASSIGN_OR_RETURN(Packet packet, Await(step, patience));
  Seal seal;
  std::memcpy(&seal, packet.body.data(), std::min(sizeof seal, packet.body.size()));
  if (packet.files.size() != seal.files + 1) {
    return absl::ResourceExhaustedError(
        "some of the snapshot's descriptors did not arrive; raise the limit on open files");
  }
  const os::Descriptor memory = std::move(packet.files.back());
  packet.files.pop_back();
  struct stat status {};
  if (fstat(memory.get(), &status) != 0 || std::cmp_not_equal(status.st_size, seal.bytes))
    return absl::DataLossError("the snapshot is cut short; try again");
  RDMAD_ASSIGN_OR_RETURN(os::Mapping saved, os::Mapping::Create(memory, seal.bytes));
  madvise(saved.data(), seal.bytes, MADV_POPULATE_READ);
  if (ChecksumOf(saved.bytes()) != seal.checksum)
    return absl::DataLossError("the snapshot is damaged; try again");
  return os::Snapshot(std::move(saved), std::move(packet.files));
}

}  // namespace rdmad::handover
