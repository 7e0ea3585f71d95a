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

// What one system call moves: a frame, and some bytes of one request.
class IoList {
 public:
  void Add(const void* data, size_t length) {
    parts_[count_++] = {const_cast<void*>(data), length};
    bytes_ += length;
  }

  template <typename Posted>
  void AddBytes(const Posted& request, size_t start, size_t length) {
    if (request.segments.empty()) return Add(request.data + start, length);
    for (const Segment& segment : request.segments) {
      const size_t skipped = std::min<size_t>(start, segment.length);
      const size_t taken = std::min(length, segment.length - skipped);
      if (taken != 0) Add(segment.data + skipped, taken);
      start -= skipped;
      if ((length -= taken) == 0) return;
    }
  }

  size_t bytes() const { return bytes_; }
  msghdr message() { return {.msg_iov = parts_.data(), .msg_iovlen = count_}; }

 private:
  std::array<iovec, SoftRcQueuePair::kMaxSegments + 1> parts_;
  size_t count_ = 0;
  size_t bytes_ = 0;
};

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
  for (const SendRequest& request : requests) sends_.Push() = {request};
  OnPosted(requests.size());
  return requests.size();
}

size_t SoftRcQueuePair::PostReceives(std::span<const ReceiveRequest> requests) noexcept {
  if (requests.size() > receives_.room()) return 0;
  for (const ReceiveRequest& request : requests) receives_.Push() = {request};
  OnPosted(requests.size());
  return requests.size();
}

bool SoftRcQueuePair::PostScattered(const SendRequest& request,
                                    std::span<const Segment> segments) noexcept {
  if (unacknowledged_.size() >= sends_.room()) return false;
  sends_.Push() = {request, segments};
  OnPosted(1);
  return true;
}

bool SoftRcQueuePair::PostScattered(const ReceiveRequest& request,
                                    std::span<const Segment> segments) noexcept {
  if (receives_.room() == 0) return false;
  receives_.Push() = {request, segments};
  OnPosted(1);
  return true;
}

void SoftRcQueuePair::OnPosted(size_t requests) noexcept {
  scheduler_.CountRequests(static_cast<ptrdiff_t>(requests));
  scheduler_.Serve(*this);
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
  IoList parts;
  parts.Add(reinterpret_cast<char*>(&outgoing_) + of_frame, sizeof outgoing_ - of_frame);
  if (outgoing_.length != 0)
    parts.AddBytes(sends_.front(), of_bytes, std::min(outgoing_.length - of_bytes, kBytesPerCall));
  const msghdr message = parts.message();
  const size_t moved =
      Moved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL), parts.bytes(), writable_);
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
  IoList parts;
  parts.AddBytes(receives_.front(), placed, std::min(left, kBytesPerCall));
  if (left <= kBytesPerCall) parts.Add(&next, sizeof next);
  msghdr message = parts.message();
  const size_t moved = Moved(recvmsg(socket_.get(), &message, 0), parts.bytes(), readable_);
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
