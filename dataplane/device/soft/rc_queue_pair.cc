#include "dataplane/device/soft/rc_queue_pair.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "common/base/status.h"

namespace rdmad::device::soft {
namespace {

constexpr size_t kBytesPerCall = 512 << 10;

}  // namespace

SoftRcQueuePair::SoftRcQueuePair(SoftCompletionQueue& completions, const QueuePairOptions& options,
                                 RcDialler& dialler, QpnAllocator& numbers, uint32_t number)
    : completions_(completions),
      scheduler_(completions.channel().rc_scheduler()),
      dialler_(dialler),
      numbers_(numbers),
      number_(number),
      sends_(options.send_depth),
      unacknowledged_(options.send_depth),
      receives_(options.receive_depth) {}

SoftRcQueuePair::~SoftRcQueuePair() {
  dialler_.Forget(number_);
  const os::Descriptor never_taken(connected_);
  numbers_.Release(number_);
}

absl::Status SoftRcQueuePair::Connect(const Connection& connection) {
  const auto adopt = [this](os::Descriptor socket) {
    const int descriptor = connected_ = socket.Release();
    scheduler_.Watch(descriptor, number_);
  };
  if (!connection.other_end_has_connected) {
    dialler_.Expect(number_, connection, adopt);
    return absl::OkStatus();
  }
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor socket, dialler_.Dial(number_, connection));
  adopt(std::move(socket));
  return absl::OkStatus();
}

void SoftRcQueuePair::Start() { scheduler_.Attach(*this); }

void SoftRcQueuePair::Stop() {
  Halt(kFlushed, 0);
  scheduler_.Detach(*this);
  completions_.Forget(number_);
}

size_t SoftRcQueuePair::PostSends(std::span<const SendRequest> requests) noexcept {
  if (requests.size() + unacknowledged_.size() > sends_.room()) return 0;
  for (const SendRequest& request : requests) sends_.Push() = request;
  scheduler_.CountRequests(std::ssize(requests));
  scheduler_.Serve(*this);
  return requests.size();
}

size_t SoftRcQueuePair::PostReceives(std::span<const ReceiveRequest> requests) noexcept {
  if (requests.size() > receives_.room()) return 0;
  for (const ReceiveRequest& request : requests) receives_.Push() = request;
  scheduler_.CountRequests(std::ssize(requests));
  scheduler_.Serve(*this);
  return requests.size();
}

void SoftRcQueuePair::OnEvents(uint32_t events) noexcept {
  hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  readable_ |= hung_up_ || (events & EPOLLIN) != 0;
  writable_ |= hung_up_ || (events & EPOLLOUT) != 0;
}

bool SoftRcQueuePair::TakeTurn() noexcept {
  if (failure_.halted) Halt(failure_.status, 0);
  if (!socket_.valid()) socket_ = os::Descriptor(connected_.exchange(-1));
  if (failure_.halted || !socket_.valid()) return false;
  Digest();  // A frame may have waited for a receive.
  // Twice, for a frame and then its bytes.
  for (int call = 0; call < 2 && CanRead(); ++call) Read();
  if (CanWrite()) Write();
  return CanRead() || CanWrite();
}

bool SoftRcQueuePair::CanWrite() const noexcept {
  return writable_ && !failure_.halted && (written_ != 0 || owed_ != 0 || !sends_.empty());
}

void SoftRcQueuePair::Write() noexcept {
  if (written_ == 0) {
    outgoing_ = {.acknowledged = owed_};
    if (!sends_.empty()) {
      const SendRequest& send = sends_.front();
      outgoing_ = {
          send.length, send.immediate,
          static_cast<uint16_t>(Frame::kSend | (send.has_immediate ? Frame::kHasImmediate : 0)),
          owed_};
    }
  }
  const size_t of_frame = std::min(written_, sizeof outgoing_);
  const size_t of_bytes = written_ - of_frame;
  std::array<iovec, 2> parts{
      {{reinterpret_cast<char*>(&outgoing_) + of_frame, sizeof outgoing_ - of_frame}}};
  if (outgoing_.length != 0) {
    parts[1] = {const_cast<std::byte*>(sends_.front().data) + of_bytes,
                std::min(outgoing_.length - of_bytes, kBytesPerCall)};
  }
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const size_t moved = Moved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL),
                             parts[0].iov_len + parts[1].iov_len, writable_);
  if (written_ == 0 && moved != 0) owed_ = 0;
  written_ += moved;
  if (written_ != sizeof outgoing_ + outgoing_.length) return;
  written_ = 0;
  if (outgoing_.flags == 0) return;
  unacknowledged_.Push() = {sends_.front().id, sends_.front().signalled};
  sends_.Pop();
}

bool SoftRcQueuePair::CanRead() const noexcept {
  return readable_ && !failure_.halted && (read_ < sizeof incoming_ || !receives_.empty());
}

void SoftRcQueuePair::Read() noexcept {
  if (read_ < sizeof incoming_) {
    const size_t wanted = sizeof incoming_ - read_;
    read_ += Moved(recv(socket_.get(), reinterpret_cast<char*>(&incoming_) + read_, wanted, 0),
                   wanted, readable_);
    return Digest();
  }
  // With the end of a send's bytes, it reads the next frame too.
  const size_t placed = read_ - sizeof incoming_;
  const size_t left = incoming_.length - placed;
  Frame next;
  std::array<iovec, 2> parts{{{receives_.front().data + placed, std::min(left, kBytesPerCall)},
                              {&next, left <= kBytesPerCall ? sizeof next : 0}}};
  const size_t moved = Moved(readv(socket_.get(), parts.data(), parts.size()),
                             parts[0].iov_len + parts[1].iov_len, readable_);
  read_ += std::min(moved, left);
  Digest();
  if (moved <= left) return;
  incoming_ = next;
  read_ = moved - left;
  Digest();
}

void SoftRcQueuePair::Digest() noexcept {
  if (read_ < sizeof incoming_ || failure_.halted) return;
  const bool is_send = (incoming_.flags & Frame::kSend) != 0;
  if (incoming_.acknowledged > unacknowledged_.size() || (!is_send && incoming_.length != 0)) {
    return Halt(kGeneralError, EPROTO);
  }
  for (; incoming_.acknowledged != 0; --incoming_.acknowledged, unacknowledged_.Pop()) {
    scheduler_.CountRequests(-1);
    const Sent& sent = unacknowledged_.front();
    if (sent.signalled) completions_.Add(number_, {.id = sent.id});
  }
  if (is_send) {
    if (receives_.empty()) return;
    if (incoming_.length > receives_.front().length) return Halt(kLocalLengthError, EMSGSIZE);
    if (read_ != sizeof incoming_ + incoming_.length) return;
    completions_.Add(number_, {.id = receives_.front().id,
                               .has_immediate = (incoming_.flags & Frame::kHasImmediate) != 0,
                               .length = incoming_.length,
                               .immediate = incoming_.immediate});
    receives_.Pop();
    scheduler_.CountRequests(-1);
    ++owed_;
  }
  read_ = 0;
}

size_t SoftRcQueuePair::Moved(ssize_t result, size_t wanted, bool& ready) noexcept {
  if (result == 0 || (result < 0 && errno != EAGAIN)) {
    Halt(kRetriesExceeded, result == 0 ? ECONNRESET : errno);
    return 0;
  }
  // A short call has drained or filled the socket, so an event will say when that changes. None
  // follows the end of the connection.
  if (std::cmp_less(result, wanted) && !hung_up_) ready = false;
  return std::max<ssize_t>(result, 0);
}

void SoftRcQueuePair::Halt(uint8_t status, int error) noexcept {
  if (!failure_.halted) {
    failure_ = {.vendor_error = static_cast<uint32_t>(error), .status = status, .halted = true};
    shutdown(socket_.get(), SHUT_RDWR);
  }
  const auto fail_all = [this](auto& requests) {
    for (; !requests.empty(); requests.Pop()) {
      failure_.id = requests.front().id;
      completions_.Add(number_, failure_);
      scheduler_.CountRequests(-1);
    }
  };
  fail_all(unacknowledged_);
  fail_all(sends_);
  fail_all(receives_);
}

}  // namespace rdmad::device::soft
