#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rdmad {

// docs/daemon.md says what each one means.
// clang-format off
#define RDMAD_COUNTERS(X)                             \
  X(kDatagramsSent, datagrams_sent)                   \
  X(kDatagramsReceived, datagrams_received)           \
  X(kDatagramsLocal, datagrams_local)                 \
  X(kMessagesSent, messages_sent)                     \
  X(kMessagesReceived, messages_received)             \
  X(kBytesSent, bytes_sent)                           \
  X(kBytesReceived, bytes_received)                   \
  X(kRcBytesSent, rc_bytes_sent)                      \
  X(kRcBytesReceived, rc_bytes_received)              \
  X(kRcLinksOpened, rc_links_opened)                  \
  X(kRcLinksFailed, rc_links_failed)                  \
  X(kTcpUnreachable, tcp_unreachable)                 \
  X(kDeviceDoorbells, device_doorbells)               \
  X(kDropBadIcrc, drop_bad_icrc)                      \
  X(kDropBadQkey, drop_bad_qkey)                      \
  X(kDropBadPkey, drop_bad_pkey)                      \
  X(kDropBadQpn, drop_bad_qpn)                        \
  X(kDropBadLength, drop_bad_length)                  \
  X(kDropBadOpcode, drop_bad_opcode)                  \
  X(kDropWrongDestination, drop_wrong_destination)    \
  X(kDropNoReceiveBuffer, drop_no_receive_buffer)     \
  X(kDropSocketOverflow, drop_socket_overflow)        \
  X(kDropStrayConnection, drop_stray_connection)      \
  X(kStallCompletionQueueFull, stall_cq_full)         \
  X(kStallAddressHandle, stall_address_handle)        \
  X(kStallPeerLimit, stall_peer_limit)                \
  X(kStallHandoffFull, stall_handoff_full)            \
  X(kStallSocketFull, stall_socket_full)              \
  X(kRetryWithoutOffload, retry_without_offload)      \
  X(kRequestsRefused, requests_refused)               \
  X(kRequestsFailed, requests_failed)                 \
  X(kRequestsFlushed, requests_flushed)               \
  X(kStaleCompletions, stale_completions)             \
  X(kQueueResets, queue_resets)                       \
  X(kRingViolations, ring_violations)                 \
  X(kQueueParks, queue_parks)                         \
  X(kClientWakeups, client_wakeups)                   \
  X(kEngineSleeps, engine_sleeps)

enum class Counter : uint8_t {
#define RDMAD_COUNTER_ID(id, name) id,
  RDMAD_COUNTERS(RDMAD_COUNTER_ID)
#undef RDMAD_COUNTER_ID
};

inline constexpr std::array kCounterNames = {
#define RDMAD_COUNTER_NAME(id, name) #name,
  RDMAD_COUNTERS(RDMAD_COUNTER_NAME)
#undef RDMAD_COUNTER_NAME
};
// clang-format on

// One engine's counters. Each has one writer at a time, which is nearly always the engine. Any
// thread may read.
class Counters {
 public:
  void Add(Counter counter, uint64_t amount = 1) noexcept {
    auto& value = values_[static_cast<size_t>(counter)];
    value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  uint64_t Get(Counter counter) const noexcept {
    return values_[static_cast<size_t>(counter)].load(std::memory_order_relaxed);
  }

  void Carry(auto& archive) {
    for (auto& value : values_) {
      const uint64_t carried = archive.Value(value.load(std::memory_order_relaxed));
      if (archive.loading()) value.store(carried, std::memory_order_relaxed);
    }
  }

 private:
  std::array<std::atomic<uint64_t>, kCounterNames.size()> values_{};
};

}  // namespace rdmad
