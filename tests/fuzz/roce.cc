// Packets to a soft device, over loopback.
#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/os/descriptor.h"
#include "dataplane/device/soft/icrc.h"
#include "dataplane/device/soft/soft_device.h"
#include "tests/fuzz/targets.h"

namespace rdmad::fuzz {
namespace {

namespace soft = device::soft;

class RoceTarget {
 public:
  RoceTarget() {
    inet_pton(AF_INET, ip_.c_str(), &address_.sin_addr);
    sockaddr_in own = address_;
    own.sin_port = 0;
    socklen_t size = sizeof own;
    Require(bind(socket_.get(), reinterpret_cast<sockaddr*>(&own), size) == 0, "cannot bind");
    getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&own), &size);
    const Gid gid = Gid::FromIpv4(reinterpret_cast<const uint8_t*>(&own.sin_addr));
    flow_ = {gid, gid, ntohs(own.sin_port)};
    pair_->Start();
    Post();
  }

  // Few mutations would get past the header's checks, so the first byte says which to satisfy.
  void Run(Input input) {
    const auto repairs = input.Get<uint8_t>();
    const auto bytes = input.Bytes(soft::kMaxPacketBytes + 8);
    std::vector<uint8_t> packet(bytes.size());
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::byte*>(packet.data()));
    if (packet.size() >= 16 && packet.size() <= soft::kMaxPacketBytes && packet.size() % 4 == 0) {
      if ((repairs & 1) != 0) soft::StoreBig32(&packet[soft::kQpnWordOffset], pair_->number());
      if ((repairs & 2) != 0) soft::StoreBig32(&packet[soft::kBthBytes], kDefaultQkey);
      if ((repairs & 4) != 0) soft::Icrc(flow_, packet.size()).Seal(packet.data(), 0);
    }
    sendto(socket_.get(), packet.data(), packet.size(), 0,
           reinterpret_cast<const sockaddr*>(&address_), sizeof address_);
    pollfd arrived{.fd = device_->channel(0).descriptor(), .events = POLLIN};
    Require(poll(&arrived, 1, 10'000) == 1, "the packet did not come");
    device_->channel(0).Progress(true, [](uint64_t) {});
    device::Completion completion{};
    if (queue_->Poll({&completion, 1}) != 1) return;
    Require(completion.status == device::kSuccess && completion.length < packet.size(),
            "a packet halted the queue pair, or grew");
    Post();
  }

 private:
  void Post() {
    const device::ReceiveRequest request{0, buffer_.data(), soft::kMaxMtu, region_->key()};
    Require(pair_->PostReceives({&request, 1}) == 1, "the queue pair has halted");
  }

  const std::string ip_ = absl::StrCat("127.250.", getpid() / 250 % 256, ".", 1 + getpid() % 250);
  sockaddr_in address_{.sin_family = AF_INET, .sin_port = htons(soft::kRocePort)};
  const os::Descriptor socket_{socket(AF_INET, SOCK_DGRAM, 0)};
  soft::Flow flow_;
  Counters counters_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(soft::kMaxMtu);
  std::unique_ptr<device::Device> device_ = device::OpenSoftDevice(ip_, {&counters_}).value();
  std::unique_ptr<device::ProtectionDomain> domain_ = device_->CreateProtectionDomain().value();
  std::unique_ptr<device::MemoryRegion> region_ = domain_->Register(buffer_).value();
  std::unique_ptr<device::CompletionQueue> queue_ = device_->CreateCompletionQueue(0, 2, 0).value();
  std::unique_ptr<device::QueuePair> pair_ = domain_->CreateQueuePair(*queue_, {1, 1}).value();
};

}  // namespace

void FuzzRoce(Input input) {
  static RoceTarget& target = *new RoceTarget;
  target.Run(input);
}

}  // namespace rdmad::fuzz
