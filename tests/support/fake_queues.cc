// How work moves through the fake device.
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tests/support/fake_state.h"

namespace rdmad::testing::fake {
namespace {

constexpr uint32_t kVendorError = 0x68;
constexpr uint32_t kManaFlushed = 0xfff;
constexpr uint8_t kRemoteInvalidRequest = 9;

constexpr uint32_t kUseOwnQkey = 0x80000000;
constexpr uint8_t kJunk = 0x6b;  // As a first byte, it reads as IP version 6.

std::shared_ptr<Grh> MakeGrh(const FakePacket& packet, LinkLayer link_layer) {
  auto grh = std::make_shared<Grh>();
  if (!packet.source.IsIpv4()) {
    (*grh)[0] = 0x60;
    (*grh)[6] = link_layer == LinkLayer::kInfiniBand ? 0x1b : 17;
    std::memcpy(&(*grh)[8], packet.source.bytes.data(), 16);
    std::memcpy(&(*grh)[24], packet.destination.bytes.data(), 16);
    return grh;
  }
  std::memset(grh->data(), kJunk, 20);
  uint8_t* ipv4 = &(*grh)[20];
  ipv4[0] = 0x45;
  ipv4[1] = packet.marked ? 3 : 2;
  ipv4[8] = kDefaultHopLimit;
  ipv4[9] = 17;
  std::memcpy(ipv4 + 12, &packet.source.bytes[12], 4);
  std::memcpy(ipv4 + 16, &packet.destination.bytes[12], 4);
  uint32_t sum = 0;
  for (size_t i = 0; i < 20; i += 2) sum += (ipv4[i] << 8) | ipv4[i + 1];
  const uint32_t checksum = 0xffff - sum % 0xffff;
  ipv4[10] = checksum >> 8;
  ipv4[11] = checksum;
  return grh;
}

template <typename Queue>
auto FirstNotDone(Queue& queue) {
  return std::ranges::partition_point(queue, [](const auto& work) { return work.done; });
}

}  // namespace

bool Reaches(const Route& route, const Port& from, const Port& to) {
  const GidTable& table = to.state.gids;
  if (!from.state.active || !to.state.active || from.removed || to.removed || from.wire_mtu == 0 ||
      to.wire_mtu == 0 || table.link_layer != from.state.gids.link_layer) {
    return false;
  }
  if (table.link_layer == LinkLayer::kInfiniBand) return route.destination_lid == to.state.lid;
  return std::ranges::any_of(table.entries, [&](const GidEntry& entry) {
    return entry.gid == route.destination && entry.protocol == route.protocol;
  });
}

Event::Event() : descriptor_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {}

void Event::Set() { eventfd_write(descriptor_.get(), 1); }

void Event::Clear() {
  eventfd_t ignored;
  eventfd_read(descriptor_.get(), &ignored);
}

void Channel::Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept {
  if (!readable) return;
  std::vector<uint64_t> cookies;
  {
    const std::lock_guard lock(mutex_);
    cookies.swap(cookies_);
    event_.Clear();
  }
  for (const uint64_t cookie : cookies) wake(cookie);
}

void Channel::Report(uint64_t cookie) {
  cookies_.push_back(cookie);
  event_.Set();
}

void Queue::Add(Entry entry) {
  if (broken) return;
  if (entries.size() == depth) {
    port.Violation(absl::StrCat("a completion queue of depth ", depth, " overflowed"));
    return Break();
  }
  entries.push_back(std::move(entry));
  Notify();
}

void Queue::Break() {
  broken = true;
  Notify();
}

void Queue::Notify() {
  if (std::exchange(armed, false)) port.channels[engine].Report(cookie);
}

int Queue::Poll(std::span<device::Completion> completions) {
  if (broken) return -1;
  const size_t count = std::min({completions.size(), entries.size(), device::kMaxBurst});
  for (size_t i = 0; i < count; ++i) {
    const Entry& entry = entries.front();
    completions[i] = entry.completion;
    if (entry.pair != nullptr) entry.pair->Retire(entry);
    entries.pop_front();
  }
  return static_cast<int>(count);
}

Pair::Pair(Port& port, const Domain& domain, std::shared_ptr<Queue> queue,
           const device::QueuePairOptions& options)
    : port_(port),
      domain_(domain),
      queue_(std::move(queue)),
      options_(options),
      number_(port.fabric->next_qpn++) {}

size_t Pair::held_sends() const { return sends_.end() - FirstNotDone(sends_); }

size_t Pair::waiting_receives() const { return receives_.end() - FirstNotDone(receives_); }

bool Pair::Names(const device::AddressHandle* handle) const {
  return std::ranges::any_of(
      sends_, [&](const SendWork& work) { return work.request.destination == handle; });
}

bool Pair::Names(uint32_t key) const {
  const auto names = [&](const auto& work) {
    return work.request.key == key && work.request.length != 0;
  };
  return std::ranges::any_of(sends_, names) || std::ranges::any_of(receives_, names);
}

void Pair::SetStarted(bool started) {
  if (started && started_) Violation("was started twice");
  started_ = started;
}

template <typename Request>
Pair::Work<Request> Pair::NewWork(const Request& request, Segments segments) {
  Work<Request> work{request, next_serial_++, {segments.begin(), segments.end()}};
  if (segments.empty()) work.memory = {{const_cast<std::byte*>(request.data), request.length}};
  if (segments.size() > std::min(options_.segments, port_.info.max_segments))
    Violation(absl::StrCat("got a request of ", segments.size(), " segments"));
  size_t bytes = 0;
  for (const device::Segment& segment : work.memory) bytes += segment.length;
  if (bytes != request.length) Violation("got a request whose segments do not add up");
  return work;
}

bool Pair::InRegion(uint32_t key, Segments memory) const {
  return std::ranges::all_of(
      memory, [&](const auto& each) { return InRegion(key, each.data, each.length); });
}

size_t Pair::PostSends(std::span<const device::SendRequest> requests, Segments segments) {
  CheckPost(requests.size());
  if (!requests.empty() && !requests.back().signalled) {
    Violation("got a burst whose last send is unsignalled");
  }
  if (port_.info.unordered_sends &&
      !std::ranges::all_of(requests, &device::SendRequest::signalled)) {
    Violation("got an unsignalled send");
  }
  ++port_.counts.doorbells;
  size_t accepted = 0;
  for (const device::SendRequest& request : requests) {
    const auto handle = port_.handles.find(request.destination);
    if (port_.suspended || released_ || (handle != port_.handles.end() && handle->second.released))
      break;
    if (sends_until_refusal_ && (*sends_until_refusal_)-- == 0) {
      sends_until_refusal_.reset();
      refusing_ = true;
    }
    if (refusing_ || !HasRoom(sends_.size(), options_.send_depth, "send")) break;
    sends_.push_back(NewWork(request, segments));
    ++accepted;
    ++port_.counts.sends;
    if (request.signalled) ++port_.counts.signalled_sends;
  }
  RunSends();
  if (halted_ || refusing_) Halt();
  return accepted;
}

size_t Pair::PostReceives(std::span<const device::ReceiveRequest> requests, Segments segments) {
  CheckPost(requests.size());
  if (port_.suspended || released_) return requests.size();
  // Kept a little longer, so that a caller who reads one too late finds junk and not freed memory.
  spoiled_headers_ = std::exchange(polled_headers_, {});
  for (const auto& grh : spoiled_headers_) grh->fill(kJunk);
  size_t accepted = 0;
  for (const device::ReceiveRequest& request : requests) {
    if (refusing_ || !HasRoom(receives_.size(), options_.receive_depth, "receive")) break;
    receives_.push_back(NewWork(request, segments));
    ++accepted;
  }
  if (halted_ || refusing_) Halt();
  PromptSenders();
  return accepted;
}

bool Pair::ReclaimReceive(uint64_t id) {
  const auto oldest = FirstNotDone(receives_);
  if (!port_.info.returns_receives || oldest == receives_.end() || oldest->request.id != id) {
    return false;
  }
  receives_.erase(oldest);
  return true;
}

void Pair::Connect(const device::Connection& connection) {
  if (!reliable() || started_ || connection_) Violation("was connected out of turn");
  connection_ = connection;
}

void Pair::PromptSenders() const {
  if (!reliable()) return;
  for (const Port* port : port_.fabric->ports) {
    for (const auto& [number, pair] : port->pairs) {
      if (pair->connection_ && pair->connection_->qpn == number_) pair->RunSends();
    }
  }
}

void Pair::Reset() {
  if (reliable()) Violation("is RC, and was reset");
  sends_.clear();
  receives_.clear();
  halted_ = refusing_ = false;
  if (port_.suspended || !std::exchange(released_, false)) return;
  auto entry = port_.pairs.extract(number_);
  entry.key() = number_ = port_.fabric->next_qpn++;
  port_.pairs.insert(std::move(entry));
}

void Pair::Release() {
  sends_.clear();
  receives_.clear();
  released_ = true;
  queue_->entries.clear();
  queue_->armed = false;
}

void Pair::RunSends() {
  std::vector<Queue::Entry> backwards;
  while (!halted_ && held_sends() != 0) {
    SendWork& work = *FirstNotDone(sends_);
    if (port_.held_from_bytes && work.request.length >= *port_.held_from_bytes) break;
    const std::optional<uint8_t> status =
        reliable() ? TransmitReliably(work) : CheckSend(work.request);
    if (!status) break;
    if (*status != device::kSuccess) {
      Fail(work, *status);
      Halt();
      break;
    }
    work.done = true;
    Queue::Entry entry{{.id = work.request.id}, shared_from_this(), work.serial};
    if (port_.info.unordered_sends) {
      backwards.push_back(std::move(entry));
    } else if (work.request.signalled) {
      queue_->Add(std::move(entry));
    }
    if (!reliable()) Transmit(work.request);
  }
  for (; !backwards.empty(); backwards.pop_back()) queue_->Add(backwards.back());
}

std::optional<uint8_t> Pair::TransmitReliably(const SendWork& work) {
  const device::SendRequest& request = work.request;
  if (!connection_) return device::kLocalOperationError;
  if (!InRegion(request.key, work.memory)) return device::kLocalProtectionError;
  for (const Port* port : port_.fabric->ports) {
    const auto found = port->pairs.find(connection_->qpn);
    if (found == port->pairs.end() || !Reaches(connection_->route, port_, *port)) continue;
    Pair& other = *found->second;
    if (!other.connection_) break;  // A device retries only briefly.
    if (std::min(request.length, connection_->mtu) > std::min(port_.wire_mtu, port->wire_mtu))
      break;
    const device::Connection& back = *other.connection_;
    if (other.halted_ || other.released_ || back.qpn != number_ || back.mtu != connection_->mtu ||
        back.first_packet != connection_->first_packet) {
      break;
    }
    const std::optional<uint8_t> status = other.ReceiveReliably(work);
    if (status == device::kSuccess) port_.counts.reliable_bytes += request.length;
    return status;
  }
  return device::kRetriesExceeded;
}

std::optional<uint8_t> Pair::ReceiveReliably(const SendWork& sent) {
  const device::SendRequest& send = sent.request;
  const auto work = FirstNotDone(receives_);
  if (work == receives_.end()) return std::nullopt;
  if (!Admit(*work, send.length)) return kRemoteInvalidRequest;
  std::vector<std::byte> bytes;
  for (const auto& [data, length] : sent.memory) bytes.insert(bytes.end(), data, data + length);
  std::span rest(bytes);
  for (const auto& [data, length] : work->memory) {
    const size_t count = std::min<size_t>(length, rest.size());
    std::ranges::copy(rest.first(count), data);
    rest = rest.subspan(count);
  }
  queue_->Add({{.id = work->request.id,
                .has_immediate = send.has_immediate,
                .length = send.length,
                .immediate = send.has_immediate ? send.immediate : 0xbad0bad0},
               shared_from_this(),
               work->serial});
  return device::kSuccess;
}

bool Pair::Admit(ReceiveWork& work, size_t bytes) {
  const device::ReceiveRequest& request = work.request;
  const bool registered = InRegion(request.key, work.memory);
  if (registered && bytes <= request.length) return work.done = true;
  Fail(work, registered ? device::kLocalLengthError : device::kLocalProtectionError);
  Halt();
  return false;
}

void Pair::Receive(const FakePacket& packet) {
  const auto work = FirstNotDone(receives_);
  if (reliable() || work == receives_.end() || packet.qkey != options_.qkey ||
      packet.payload.size() > port_.state.mtu) {
    return;
  }
  const device::ReceiveRequest& request = work->request;
  if (!Admit(*work, packet.payload.size())) return;
  std::ranges::copy(packet.payload, reinterpret_cast<char*>(request.data));
  auto grh = packet.global && !port_.info.hides_senders
                 ? MakeGrh(packet, port_.state.gids.link_layer)
                 : nullptr;
  const device::Completion completion{
      .id = request.id,
      .has_immediate = packet.immediate.has_value(),
      .service_level = packet.service_level,
      .source_lid = packet.source_lid,
      .source_qpn = packet.source_qpn & (port_.profile == Profile::kBnxt ? 0x18ffff : UINT32_MAX),
      .length = static_cast<uint32_t>(packet.payload.size()),
      .immediate = packet.immediate.value_or(0xbad0bad0),
      .grh = grh ? grh->data() : nullptr};
  queue_->Add({completion, shared_from_this(), work->serial, std::move(grh)});
}

void Pair::Halt() {
  halted_ = true;
  refusing_ |= port_.profile == Profile::kMana;
  while (held_sends() != 0) Fail(*FirstNotDone(sends_), device::kFlushed);
  while (waiting_receives() != 0) Fail(*FirstNotDone(receives_), device::kFlushed);
}

void Pair::Retire(const Queue::Entry& entry) {
  if (entry.grh != nullptr) polled_headers_.push_back(entry.grh);
  if (!receives_.empty() && receives_.front().serial == entry.serial) return receives_.pop_front();
  // Nothing matches a completion from before the last Reset.
  const auto send = std::ranges::lower_bound(sends_, entry.serial, {}, &SendWork::serial);
  if (send == sends_.end() || send->serial != entry.serial) return;
  sends_.erase(port_.info.unordered_sends ? send : sends_.begin(), send + 1);
}

void Pair::CheckPost(size_t count) {
  if (!started_) Violation("got work outside Start() and Stop()");
  if (reliable() && !connection_) Violation("got work before Connect()");
  if (count > device::kMaxBurst) Violation(absl::StrCat("got a burst of ", count, " requests"));
}

bool Pair::HasRoom(size_t used, size_t depth, const char* queue) {
  if (used < depth) return true;
  Violation(absl::StrCat("had its ", queue, " queue overfilled"));
  refusing_ = true;
  return false;
}

bool Pair::InRegion(uint32_t key, const std::byte* data, size_t length) const {
  if (length == 0) return true;
  const auto found = port_.regions.find(key);
  if (found == port_.regions.end() || found->second.domain != &domain_) return false;
  const std::span<std::byte> memory = found->second.memory;
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(memory.data());
  return offset <= memory.size() && length <= memory.size() - offset;
}

uint8_t Pair::CheckSend(const device::SendRequest& request) {
  const auto handle = port_.handles.find(request.destination);
  if (handle == port_.handles.end() || handle->second.domain != &domain_) {
    Violation("got a send whose address handle is not a live one of its protection domain");
    return device::kLocalOperationError;
  }
  if (request.length > port_.state.mtu) return device::kLocalLengthError;
  if (!InRegion(request.key, request.data, request.length)) return device::kLocalProtectionError;
  // Across a real router such a packet just vanishes. Failing is as fatal and easier to trace.
  const Route& route = handle->second.route;
  return route.global && route.hop_limit <= 1 ? device::kLocalOperationError : device::kSuccess;
}

void Pair::Transmit(const device::SendRequest& request) {
  const Route& route = port_.handles.at(request.destination).route;
  const auto* data = reinterpret_cast<const char*>(request.data);
  const FakePacket packet{
      .source = route.source,
      .destination = route.destination,
      .source_qpn = number_,
      .qpn = request.qpn,
      .qkey = (request.qkey & kUseOwnQkey) != 0 ? options_.qkey : request.qkey,
      .payload = {data, data + request.length},
      .immediate = request.has_immediate ? std::optional(request.immediate) : std::nullopt,
      .source_lid = port_.state.lid,
      .service_level = route.service_level,
      .global = route.global,
      .marked = port_.marks};
  for (Port* port : port_.fabric->ports) {
    const auto pair = port->pairs.find(packet.qpn);
    if (pair != port->pairs.end() && Reaches(route, port_, *port) &&
        request.length <= std::min(port_.wire_mtu, port->wire_mtu) &&
        port->mac == port_.handles.at(request.destination).mac) {
      pair->second->Receive(packet);
    }
  }
}

template <typename Request>
void Pair::Fail(Work<Request>& work, uint8_t status) {
  work.done = true;
  const device::Completion completion{
      .id = work.request.id,
      .vendor_error = port_.profile == Profile::kMana ? kManaFlushed : kVendorError,
      .status = status,
      .halted = true,
      .has_immediate = true,
      .service_level = 0xba,
      .source_lid = 0xbad0,
      .source_qpn = 0xbad0bad0,
      .length = 0xbad0bad0,
      .immediate = 0xbad0bad0,
      .grh = reinterpret_cast<const uint8_t*>(0xbad)};
  queue_->Add({completion, shared_from_this(), work.serial});
}

void Pair::Violation(const std::string& what) {
  port_.Violation(absl::StrCat("queue pair ", number(), " ", what));
}

}  // namespace rdmad::testing::fake
