#include "dataplane/device/soft/channel.h"

#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "common/base/status.h"
#include "dataplane/device/soft/icrc.h"
#include "dataplane/device/soft/queues.h"

namespace rdmad::device::soft {
namespace {

// Reading stops once this many are in. The last datagram can hold 128 more.
constexpr size_t kPacketsPerTurn = kMaxBurst;
// So many datagrams in a row, with no empty read between them, mean that a queue has built up.
constexpr uint64_t kBacklogReads = 2;
constexpr uint64_t kReadsPerOverflowCheck = 256;

bool Watch(const os::Descriptor& epoll, int descriptor, uint32_t events) {
  epoll_event event{.events = events};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

}  // namespace

absl::Status SoftChannel::AddTo(ChannelGroup& group, Counters& counters) {
  RDMAD_ASSIGN_OR_RETURN(std::unique_ptr<RcScheduler> rc_scheduler, RcScheduler::Create());
  os::Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  os::Descriptor report_event(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  os::Descriptor inbox_event(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!epoll.valid() || !report_event.valid() || !inbox_event.valid() ||
      !Watch(epoll, report_event.get(), EPOLLIN) || !Watch(epoll, inbox_event.get(), EPOLLIN) ||
      !Watch(epoll, rc_scheduler->descriptor(), EPOLLIN)) {
    return absl::ErrnoToStatus(errno, "cannot make a soft device's event descriptors");
  }
  group.channels.emplace_back(new SoftChannel(group, counters, std::move(epoll),
                                              std::move(report_event), std::move(inbox_event),
                                              std::move(rc_scheduler)));
  return absl::OkStatus();
}

SoftChannel::SoftChannel(ChannelGroup& group, Counters& counters, os::Descriptor epoll,
                         os::Descriptor report_event, os::Descriptor inbox_event,
                         std::unique_ptr<RcScheduler> rc_scheduler)
    : group_(group),
      engine_(group.channels.size()),
      counters_(counters),
      epoll_(std::move(epoll)),
      report_event_(std::move(report_event)),
      rc_scheduler_(std::move(rc_scheduler)),
      inbox_(std::move(inbox_event)),
      transmitter_(counters, group.pkey) {}

void SoftChannel::SetSockets(ReceiveSockets sockets) {
  const std::lock_guard lock(next_sockets_mutex_);
  next_sockets_ = std::move(sockets);
  // Relaxed: the mutex orders the list, and the event prompts another look.
  has_next_sockets_.store(true, std::memory_order_relaxed);
  eventfd_write(report_event_.get(), 1);
}

void SoftChannel::AdoptSockets() noexcept {
  const std::lock_guard lock(next_sockets_mutex_);
  if (!has_next_sockets_.exchange(false, std::memory_order_relaxed)) return;
  eventfd_t ignored;
  eventfd_read(report_event_.get(), &ignored);
  for (const auto& socket : std::exchange(sockets_, std::move(next_sockets_))) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket->descriptor.get(), nullptr);
  }
  for (const auto& socket : sockets_) Watch(epoll_, socket->descriptor.get(), EPOLLIN);
  if (busy_polled_) SetBusyPolled(true);
}

void SoftChannel::Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept {
  in_progress_ = true;
  if (inbox_.pending()) ReadInbox();
  if (has_next_sockets_.load(std::memory_order_relaxed)) [[unlikely]]
    AdoptSockets();
  if (!sockets_.empty()) ReadSocket(*sockets_.front());
  if (sockets_.size() > 1) ReadOtherSockets(readable);
  rc_scheduler_->Progress(readable);
  if (!stalls_.empty()) ResumeOneStall();
  while (!reports_.empty()) {
    const uint64_t cookie = reports_.back();
    reports_.pop_back();
    wake(cookie);
  }
  if (std::exchange(report_event_set_, false)) {
    eventfd_t ignored;
    eventfd_read(report_event_.get(), &ignored);
    // That may have taken the event of SetSockets too.
    if (has_next_sockets_.load(std::memory_order_relaxed)) AdoptSockets();
  }
  in_progress_ = false;
}

// A socket that is in an epoll set makes the kernel run two wake-up callbacks for every packet.
bool SoftChannel::SetBusyPolled(bool promised) noexcept {
  busy_polled_ = promised;
  if (sockets_.empty()) return true;
  const int first = sockets_.front()->descriptor.get();
  if (!promised) return Watch(epoll_, first, EPOLLIN);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, first, nullptr);
  return true;
}

void SoftChannel::Attach(SoftQueuePair& queue_pair) {
  queue_pairs_[queue_pair.number()] = &queue_pair;
  reports_.reserve(std::bit_ceil(reports_.size() + queue_pairs_.size()));
  stalls_.reserve(std::bit_ceil(queue_pairs_.size()));
}

void SoftChannel::Detach(SoftQueuePair& queue_pair) {
  queue_pairs_.erase(queue_pair.number());
  last_used_ = nullptr;
}

void SoftChannel::Report(uint64_t cookie) noexcept {
  reports_.push_back(cookie);
  if (!in_progress_ && !std::exchange(report_event_set_, true)) {
    eventfd_write(report_event_.get(), 1);
  }
}

// An address that nobody sends to must not cost a system call on every turn.
void SoftChannel::ReadOtherSockets(bool readable) noexcept {
  constexpr uint32_t kTurnsAfterAPacket = 4096;
  for (const auto& socket : std::span(sockets_).subspan(1)) {
    if (!readable && socket->turns_left == 0) continue;
    ReadSocket(*socket);
    socket->turns_left =
        socket->reads_since_empty != 0 ? kTurnsAfterAPacket : std::max(socket->turns_left, 1U) - 1;
  }
}

void SoftChannel::ReadSocket(ReceiveSocket& socket) noexcept {
  size_t packets = 0;
  do {
    const size_t count = ReadDatagram(socket);
    if (count == 0) {
      // Only a socket that had a backlog can have overflowed.
      if (std::exchange(socket.reads_since_empty, 0) >= kBacklogReads) CountOverflow(socket);
      return;
    }
    packets += count;
    if (++socket.reads_since_empty % kReadsPerOverflowCheck == 0) CountOverflow(socket);
    // A lone packet goes to the engine at once, without waiting for a read that will find nothing.
  } while (socket.reads_since_empty > kBacklogReads && packets < kPacketsPerTurn);
}

size_t SoftChannel::ReadDatagram(ReceiveSocket& socket) noexcept {
  SocketAddress sender;
  iovec data{buffer_.data(), buffer_.size()};
  alignas(cmsghdr) std::array<char, 2 * CMSG_SPACE(sizeof(int))> control;
  msghdr message{.msg_name = &sender,
                 .msg_namelen = sizeof sender,
                 .msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  // The C library's wrapper adds two atomic operations, for thread cancellation.
  const ssize_t size = syscall(SYS_recvmsg, socket.descriptor.get(), &message, 0);
  if (size < 0) return 0;
  if (size == 0) {
    counters_.Add(Counter::kDropBadLength);
    return 1;
  }

  const std::span<const uint8_t> bytes(buffer_.data(), size);
  const Flow flow{sender.gid(), socket.gid, sender.port()};
  int segment_bytes = 0;  // Only a merged datagram has it.
  int traffic_class = 0;  // One byte on IPv4.
  for (cmsghdr* each = CMSG_FIRSTHDR(&message); each != nullptr;
       each = CMSG_NXTHDR(&message, each)) {
    if (each->cmsg_level == SOL_IP) {
      traffic_class = *CMSG_DATA(each);
    } else {
      std::memcpy(each->cmsg_level == SOL_UDP ? &segment_bytes : &traffic_class, CMSG_DATA(each),
                  sizeof(int));
    }
  }
  if (segment_bytes == 0) return CheckAndDeliver(flow, traffic_class, bytes, bytes.size(), 0);

  const size_t tail = bytes.size() % segment_bytes;
  size_t count =
      CheckAndDeliver(flow, traffic_class, bytes.first(bytes.size() - tail), segment_bytes, 0);
  if (tail != 0) count += CheckAndDeliver(flow, traffic_class, bytes.last(tail), tail, count);
  return count;
}

size_t SoftChannel::CheckAndDeliver(const Flow& flow, uint8_t traffic_class,
                                    std::span<const uint8_t> packets, size_t packet_bytes,
                                    uint8_t first_id) noexcept {
  const size_t count = packets.size() / packet_bytes;
  if (packet_bytes < kBthBytes + kIcrcBytes || packet_bytes > kMaxPacketBytes ||
      packet_bytes % 4 != 0) {
    counters_.Add(Counter::kDropBadLength, count);
    return count;
  }
  const Icrc& icrc = icrcs_.For(flow, packet_bytes);
  const Grh grh = MakeGrh(flow, packet_bytes, traffic_class);
  for (size_t i = 0; i < count; ++i) {
    const auto packet = packets.subspan(i * packet_bytes, packet_bytes);
    const uint32_t first_word = LoadBig32(packet.data());
    const uint32_t version = first_word & 0x000f0000;
    if (!icrc.Verify(packet.data(), first_id + i)) {
      counters_.Add(Counter::kDropBadIcrc);
    } else if ((packet[0] != kSendOnly && packet[0] != kSendOnlyWithImmediate) || version != 0) {
      counters_.Add(Counter::kDropBadOpcode);
    } else if (((first_word ^ group_.pkey) & 0x7fff) !=
               0) {  // The top bit only tells the kind of membership.
      counters_.Add(Counter::kDropBadPkey);
    } else {
      Deliver(grh, packet);
    }
  }
  return count;
}

void SoftChannel::Deliver(const Grh& grh, std::span<const uint8_t> packet) noexcept {
  const uint32_t qpn = LoadBig32(&packet[kQpnWordOffset]) & kLow24Bits;
  if (last_used_ == nullptr || last_used_->number() != qpn) {
    if (SoftChannel& owner = *group_.channels[qpn % group_.channels.size()]; &owner != this) {
      if (!owner.inbox_.Put(grh, packet)) counters_.Add(Counter::kDropSocketOverflow);
      return;
    }
    const auto found = queue_pairs_.find(qpn);
    if (found == queue_pairs_.end()) return counters_.Add(Counter::kDropBadQpn);
    last_used_ = found->second;
  }
  last_used_->Receive(grh, packet);
}

void SoftChannel::ReadInbox() noexcept {
  for (size_t i = 0; i < kPacketsPerTurn; ++i) {
    const Inbox::Entry entry = inbox_.Take();
    if (entry.packet.empty()) return;
    Deliver(entry.grh, entry.packet);
  }
}

// SO_RXQ_OVFL would tell of a drop only with the next packet, which may never come.
void SoftChannel::CountOverflow(ReceiveSocket& socket) noexcept {
  std::array<uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  if (getsockopt(socket.descriptor.get(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size) != 0)
    return;
  const uint32_t drops = memory[SK_MEMINFO_DROPS];
  counters_.Add(Counter::kDropSocketOverflow, drops - std::exchange(socket.drops, drops));
}

void SoftChannel::ResumeWhenWritable(SoftQueuePair& queue_pair, int socket) noexcept {
  stalls_.push_back({&queue_pair, socket});
  Watch(epoll_, socket, EPOLLOUT);  // Fails harmlessly if another stall already watches it.
}

void SoftChannel::CancelResume(SoftQueuePair& queue_pair) noexcept {
  const auto found = std::ranges::find(stalls_, &queue_pair, &Stall::queue_pair);
  if (found == stalls_.end()) return;
  const int socket = found->socket;
  stalls_.erase(found);
  if (std::ranges::find(stalls_, socket, &Stall::socket) == stalls_.end()) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  }
}

// One a turn is enough: the descriptor stays readable while any stalled socket has room.
void SoftChannel::ResumeOneStall() noexcept {
  if (next_stall_ >= stalls_.size()) next_stall_ = 0;
  const Stall stall = stalls_[next_stall_];
  pollfd request{.fd = stall.socket, .events = POLLOUT};
  if (poll(&request, 1, 0) != 1) {
    ++next_stall_;
    return;
  }
  CancelResume(*stall.queue_pair);
  stall.queue_pair->ResumeSends();
}

}  // namespace rdmad::device::soft
