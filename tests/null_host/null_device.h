// A device that does nothing in an engine's calls but queue requests and hand over completions.
// Packets move between turns, in Carry, as an adapter would move them beside the engine.
#pragma once

#include <sys/eventfd.h>

#include <array>
#include <deque>
#include <vector>

#include "common/os/descriptor.h"
#include "dataplane/device/burst.h"
#include "dataplane/device/grh.h"

namespace rdmad::testing {

class NullChannel final : public device::Channel {
 public:
  int descriptor() const noexcept override { return descriptor_.get(); }
  void Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept override;
  void Report(uint64_t cookie);

 private:
  os::Descriptor descriptor_{eventfd(0, EFD_NONBLOCK)};
  std::vector<uint64_t> cookies_;
};

class NullCompletions final : public device::CompletionQueue {
 public:
  NullCompletions(NullChannel& channel, uint64_t cookie) : channel_(channel), cookie_(cookie) {}
  int Poll(std::span<device::Completion> completions) noexcept override;
  bool Arm() noexcept override { return armed_ = true; }
  void Add(const device::Completion& completion);

 private:
  NullChannel& channel_;
  uint64_t cookie_;
  std::vector<device::Completion> entries_;
  size_t polled_ = 0;
  bool armed_ = false;
};

class NullWire;

class NullPair final : public device::QueuePair {
 public:
  NullPair(NullWire& wire, NullCompletions& completions, uint32_t number)
      : wire_(wire), completions_(completions), number_(number) {}

  uint32_t number() const noexcept override { return number_; }
  size_t PostSends(std::span<const device::SendRequest> requests) noexcept override;
  size_t PostReceives(std::span<const device::ReceiveRequest> requests) noexcept override;
  // It takes one segment.
  bool PostScattered(const device::SendRequest& request,
                     std::span<const device::Segment> segments) noexcept override {
    device::SendRequest whole = request;
    whole.data = segments.front().data;
    return PostSends({&whole, 1}) == 1;
  }
  bool PostScattered(const device::ReceiveRequest& request,
                     std::span<const device::Segment> segments) noexcept override {
    device::ReceiveRequest whole = request;
    whole.data = segments.front().data;
    return PostReceives({&whole, 1}) == 1;
  }
  absl::Status Reset() override { return absl::OkStatus(); }

  // Makes it RC.
  void Join(const NullPair& other) { joined_ = other.number_; }

 private:
  friend class NullWire;

  NullWire& wire_;
  NullCompletions& completions_;
  uint32_t number_;
  uint32_t joined_ = 0;
  std::vector<device::SendRequest> sends_;
  std::vector<device::ReceiveRequest> receives_;
  size_t received_ = 0;
};

// All its queue pairs have the IPv4 address kGid. A send to an unknown number just completes.
class NullWire {
 public:
  static constexpr Gid kGid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1}};

  NullWire();
  NullPair& AddPair(NullCompletions& completions);
  void Carry();

 private:
  friend class NullPair;

  std::deque<NullPair> pairs_;
  std::vector<NullPair*> sending_;
  std::array<uint8_t, device::kGrhBytes> grh_{};
};

}  // namespace rdmad::testing
