#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "common/os/spin_wait.h"
#include "common/os/wakeups.h"
#include "common/rings/endpoint_rings.h"
#include "sdk/c/error.h"
#include "sdk/c/layouts.h"
#include "sdk/c/session.h"
#include "sdk/core/deadline.h"
#include "sdk/core/explain.h"

struct rdmad_rings {
  rdmad_rings(const rdmad_session& session, rdmad::c::Attached queue_part,
              rdmad::c::Attached completion_part, rdmad::os::Clock::duration spin_limit)
      : run_directory(session.session->run_directory()),
        queue(std::move(queue_part)),
        completions(std::move(completion_part)),
        ends(queue.memory.get(),
             {queue.reply.queue_id, queue.reply.depth, queue.reply.receive_depth},
             completions.memory.get(), {completions.reply.queue_id, completions.reply.depth},
             [socket = completions.wake_socket.get()] { rdmad::os::SendWakeup(socket); }),
        spin(spin_limit) {}

  std::string run_directory;
  rdmad::c::Attached queue;
  rdmad::c::Attached completions;
  rdmad::os::Descriptor interrupt{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  rdmad::core::Lineage lineage;
  std::atomic<bool> closed = false;
  bool daemon_gone = false;
  rdmad::rings::EndpointRings ends;
  rdmad::os::SpinWait spin;
};

namespace rdmad::c {
namespace {

using core::Deadline;
using os::Clock;

constexpr auto kLookAroundInterval = std::chrono::milliseconds(5);  // While a wait spins.
constexpr uint32_t kPollsPerClockRead = 64;

[[gnu::cold]] int FailUnusable(const rdmad_rings* rings) {
  if (rings == nullptr) return Fail(RDMAD_INVALID_ARGUMENT, "the rings are null; open them");
  if (rings->lineage.inherited()) return Fail(core::ForkedError());
  return Fail(core::ClosedError());
}

int CheckOpen(const rdmad_rings* rings) {
  const bool open = rings != nullptr && !rings->lineage.inherited() &&
                    !rings->closed.load(std::memory_order_relaxed);
  return open ? RDMAD_OK : FailUnusable(rings);
}

[[gnu::cold]] int FailStopped(const rdmad_rings& rings, rings::Failure failure) {
  return Fail(failure == rings::Failure::kNone ? core::DaemonGoneError(rings.run_directory)
                                               : core::RingsFailedError(failure));
}

int CheckWorking(const rdmad_rings* rings) {
  if (const int status = CheckOpen(rings)) return status;
  const rings::Failure failure = rings->ends.failure();
  const bool working = failure == rings::Failure::kNone && !rings->daemon_gone;
  return working ? RDMAD_OK : FailStopped(*rings, failure);
}

bool IsValid(const rdmad_send& send) {
  return (send.opcode == RDMAD_OP_SEND || send.opcode == RDMAD_OP_CONFIRM) &&
         (send.flags & ~(RDMAD_SIGNALLED | RDMAD_HAS_IMMEDIATE)) == 0;
}

bool IsValid(const rdmad_receive& receive) { return receive.flags <= RDMAD_CLAIM; }

template <typename Entry, typename Request>
int Post(rdmad_rings* rings, const Request* requests, size_t count, uint32_t flags) {
  if (const int status = CheckWorking(rings)) return status;
  const uint32_t room = std::is_same_v<Entry, rings::SendEntry> ? rings->ends.send_room()
                                                                : rings->ends.receive_room();
  if (count > room) [[unlikely]] {
    return Fail(RDMAD_RING_FULL,
                "the ring has no room for these requests, and none was posted; "
                "take completions first, or open a deeper endpoint");
  }
  // The engine would stop the rings for such an entry, and with them every other request.
  if ((requests == nullptr && count != 0) || (flags & ~RDMAD_MORE) != 0 ||
      !std::all_of(requests, requests + count, [](const Request& each) { return IsValid(each); }))
      [[unlikely]] {
    return Fail(RDMAD_INVALID_ARGUMENT,
                "a request is null, or has an unknown opcode or flag, and "
                "none was posted; use the constants of rdmad/rings.h");
  }
  for (const Request& request : std::span(requests, count)) {
    Entry entry;
    std::memcpy(static_cast<void*>(&entry), &request, sizeof entry);
    rings->ends.Post(entry);
  }
  if ((flags & RDMAD_MORE) == 0) rings->ends.RingDoorbells();
  return RDMAD_OK;
}

enum class Spun : uint8_t { kReady, kSleep, kLookAround };

Spun Spin(rdmad_rings& rings, Deadline& deadline) {
  Clock::time_point look_at = Clock::time_point::max();
  for (uint32_t polls = 1; !rings.ends.Ready(); ++polls) {
    if (!rings.spin.KeepSpinning()) return Spun::kSleep;
    if (polls % kPollsPerClockRead != 0) continue;
    const Clock::time_point now = Clock::now();
    look_at = std::min(look_at, now + kLookAroundInterval);
    if (now >= look_at || deadline.Left(now).count() <= 0) return Spun::kLookAround;
  }
  return Spun::kReady;
}

void Sleep(const rdmad_rings& rings, Clock::duration timeout) {
  std::array<pollfd, 2> watched{
      {{rings.completions.wake_socket.get(), POLLIN}, {rings.interrupt.get(), POLLIN}}};
  const timespec limit = core::ToTimespec(timeout);
  ppoll(watched.data(), watched.size(), &limit, nullptr);  // The caller looks again in every case.
}

int AwaitCompletion(rdmad_rings& rings, int64_t timeout_ns) {
  Deadline deadline(timeout_ns);
  rings.ends.Poll({});  // Reports what was read, since the engine may be waiting for those slots.
  while (true) {
    const Spun spun = timeout_ns != 0 ? Spin(rings, deadline) : Spun::kSleep;
    if (rings.ends.Ready()) return RDMAD_OK;
    rings.daemon_gone |= !os::DrainWakeups(rings.completions.wake_socket.get());
    const int status = CheckWorking(&rings);
    if (rings.ends.Ready()) return RDMAD_OK;  // What landed before a failure is still delivered.
    if (status != RDMAD_OK) return status;
    if (eventfd_t count = 0; eventfd_read(rings.interrupt.get(), &count) == 0) {
      return Fail(RDMAD_INTERRUPTED, "the wait was interrupted");
    }

    const Clock::duration left = deadline.Left(Clock::now());
    if ((spun == Spun::kLookAround && left.count() > 0) || !rings.ends.Arm()) continue;
    if (left.count() <= 0) return Fail(RDMAD_TIMED_OUT, "nothing arrived before the deadline");
    Sleep(rings, left);
  }
}

}  // namespace
}  // namespace rdmad::c

int rdmad_rings_open(rdmad_session* session, uint64_t queue_pair, uint64_t completion_queue,
                     int64_t spin_ns, rdmad_rings** rings) {
  namespace c = rdmad::c;
  using Kind = rdmad::rings::AttachKind;
  if (rings == nullptr) return c::Fail(RDMAD_INVALID_ARGUMENT, "give a place for the rings");
  *rings = nullptr;
  c::Attached completions;
  if (const int status =
          c::Attach(session, Kind::kCompletionQueue, completion_queue, completions)) {
    return status;
  }
  c::Attached queue;
  if (const int status = c::Attach(session, Kind::kQueuePair, queue_pair, queue)) return status;
  std::unique_ptr<rdmad_rings> opened(new (std::nothrow) rdmad_rings(
      *session, std::move(queue), std::move(completions),
      spin_ns < 0 ? rdmad::os::Clock::duration::max() : std::chrono::nanoseconds(spin_ns)));
  if (opened == nullptr || !opened->interrupt.valid())
    return c::Fail(rdmad::core::ResourcesError("open the rings"));
  *rings = opened.release();
  return RDMAD_OK;
}

void rdmad_rings_close(rdmad_rings* rings) {
  if (rings == nullptr || rings->lineage.inherited()) return;
  rings->closed = true;
  shutdown(rings->completions.wake_socket.get(), SHUT_RDWR);  // It wakes event loops too.
}

void rdmad_rings_free(rdmad_rings* rings) { delete rings; }

uint32_t rdmad_send_depth(const rdmad_rings* rings) {
  return rings != nullptr ? rings->ends.send_depth() : 0;
}

uint32_t rdmad_receive_depth(const rdmad_rings* rings) {
  return rings != nullptr ? rings->ends.receive_depth() : 0;
}

uint32_t rdmad_send_room(const rdmad_rings* rings) {
  return rings != nullptr ? rings->ends.send_room() : 0;
}

uint32_t rdmad_receive_room(const rdmad_rings* rings) {
  return rings != nullptr ? rings->ends.receive_room() : 0;
}

int rdmad_post_sends(rdmad_rings* rings, const rdmad_send* sends, size_t count, uint32_t flags) {
  return rdmad::c::Post<rdmad::rings::SendEntry>(rings, sends, count, flags);
}

int rdmad_post_receives(rdmad_rings* rings, const rdmad_receive* receives, size_t count,
                        uint32_t flags) {
  return rdmad::c::Post<rdmad::rings::ReceiveEntry>(rings, receives, count, flags);
}

int rdmad_poll(rdmad_rings* rings, rdmad_completion* completions, size_t capacity) {
  if (const int status = rdmad::c::CheckOpen(rings)) return status;
  if (completions == nullptr && capacity != 0) {
    return rdmad::c::Fail(RDMAD_INVALID_ARGUMENT, "give a place for the completions");
  }
  return static_cast<int>(rings->ends.PollInto(std::span(completions, capacity)));
}

int rdmad_ready(rdmad_rings* rings) {
  if (const int status = rdmad::c::CheckOpen(rings)) return status;
  return rings->ends.Ready() ? 1 : 0;
}

int rdmad_wait(rdmad_rings* rings, rdmad_completion* completions, size_t capacity,
               int64_t timeout_ns) {
  if (const int status = rdmad::c::CheckOpen(rings)) return status;
  const int status = rdmad::c::AwaitCompletion(*rings, timeout_ns);
  rings->spin.Reset();
  return status != RDMAD_OK || capacity == 0 ? status : rdmad_poll(rings, completions, capacity);
}

int rdmad_rings_descriptor(const rdmad_rings* rings) {
  const int status = rdmad::c::CheckOpen(rings);
  return status != RDMAD_OK ? status : rings->completions.wake_socket.get();
}

void rdmad_interrupt(rdmad_rings* rings) {
  if (rings != nullptr && !rings->lineage.inherited()) eventfd_write(rings->interrupt.get(), 1);
}

int rdmad_rings_check(const rdmad_rings* rings) { return rdmad::c::CheckWorking(rings); }

uint32_t rdmad_rings_failure(const rdmad_rings* rings) {
  return rings != nullptr ? static_cast<uint32_t>(rings->ends.failure()) : 0;
}

int rdmad_completion_explain(const rdmad_completion* completion, int of_messages,
                             const char* problem) {
  namespace core = rdmad::core;
  if (completion == nullptr) return rdmad::c::Fail(RDMAD_INVALID_ARGUMENT, "give a completion");
  if (completion->status == 0 && completion->cause == RDMAD_CAUSE_NONE) return RDMAD_OK;
  const core::Error error =
      completion->cause == RDMAD_CAUSE_UNREACHABLE
          ? core::UnreachableError("the peer", problem != nullptr ? problem : "")
          : core::ExplainCompletion(std::bit_cast<rdmad::rings::Completion>(*completion),
                                    of_messages != 0, "the peer");
  const bool message = of_messages != 0 && completion->opcode == RDMAD_OP_SEND;
  return rdmad::c::Fail(message ? error.OfMessage(error.maybe_delivered) : error);
}
