#include "tests/null_host/null_device.h"

#include <algorithm>
#include <utility>

namespace rdmad::testing {
namespace {

constexpr uint32_t kFirstNullQpn = 2;

}  // namespace

void NullChannel::Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept {
  if (!readable) return;
  eventfd_t ignored = 0;
  eventfd_read(descriptor_.get(), &ignored);
  for (const uint64_t cookie : std::exchange(cookies_, {})) wake(cookie);
}

void NullChannel::Report(uint64_t cookie) {
  cookies_.push_back(cookie);
  eventfd_write(descriptor_.get(), 1);
}

int NullCompletions::Poll(std::span<device::Completion> completions) noexcept {
  const size_t count = std::min(completions.size(), entries_.size() - polled_);
  std::copy_n(entries_.data() + polled_, count, completions.data());
  polled_ += count;
  return static_cast<int>(count);
}

void NullCompletions::Add(const device::Completion& completion) {
  if (polled_ == entries_.size()) entries_.resize(polled_ = 0);
  entries_.push_back(completion);
  if (std::exchange(armed_, false)) channel_.Report(cookie_);
}

size_t NullPair::PostSends(std::span<const device::SendRequest> requests) noexcept {
  if (sends_.empty()) wire_.sending_.push_back(this);
  sends_.insert(sends_.end(), requests.begin(), requests.end());
  return requests.size();
}

size_t NullPair::PostReceives(std::span<const device::ReceiveRequest> requests) noexcept {
  receives_.insert(receives_.end(), requests.begin(), requests.end());
  return requests.size();
}

NullWire::NullWire() {
  grh_[20] = 0x45;
  for (const size_t at : {32, 36}) std::copy_n(&kGid.bytes[12], 4, &grh_[at]);
}

NullPair& NullWire::AddPair(NullCompletions& completions) {
  return pairs_.emplace_back(*this, completions, kFirstNullQpn + pairs_.size());
}

void NullWire::Carry() {
  for (NullPair* from : sending_) {
    for (const device::SendRequest& send : from->sends_) {
      if (send.signalled) from->completions_.Add({.id = send.id});
      const size_t place = (from->joined_ != 0 ? from->joined_ : send.qpn) - kFirstNullQpn;
      if (place >= pairs_.size()) continue;
      NullPair& to = pairs_[place];
      if (to.received_ == to.receives_.size()) continue;
      const device::ReceiveRequest receive = to.receives_[to.received_++];
      if (to.received_ == device::kMaxBurst) {
        to.receives_.erase(to.receives_.begin(), to.receives_.begin() + device::kMaxBurst);
        to.received_ = 0;
      }
      std::copy_n(send.data, send.length, receive.data);
      to.completions_.Add({.id = receive.id,
                           .has_immediate = send.has_immediate,
                           .source_qpn = from->number_,
                           .length = send.length,
                           .immediate = send.immediate,
                           .grh = grh_.data()});
    }
    from->sends_.clear();
  }
  sending_.clear();
}

}  // namespace rdmad::testing
