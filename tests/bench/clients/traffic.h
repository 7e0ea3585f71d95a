// The benchmark's loops, on the calls of the C API or of the C++ SDK.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "dataplane/probe/histogram.h"
#include "rdmad/endpoint.h"

namespace rdmad {

// Enough for memory of the largest size to have been touched.
inline constexpr int kWarmUpMessages = 4;

struct CppCalls {
  absl::Status Post(const char* name, std::string_view data) const {
    return endpoint.Post(name, data);
  }
  absl::Status Flush() const { return endpoint.Flush(); }
  absl::StatusOr<std::shared_ptr<char>> Allocate(size_t size) const {
    return endpoint.Allocate(size);
  }
  absl::Status Receive(bool answer) const {
    RDMAD_ASSIGN_OR_RETURN(const Message message, endpoint.Receive());
    return answer ? endpoint.Post(message.peer, message.data) : absl::OkStatus();
  }
  absl::Status ReceiveInto(std::span<char> buffer) const {
    return endpoint.ReceiveInto(buffer).status();
  }

  Endpoint& endpoint;
};

struct CCalls {
  static absl::Status Check(int result) {
    return result == RDMAD_OK ? absl::OkStatus() : absl::UnknownError(rdmad_last_error());
  }

  absl::Status Post(const char* name, std::string_view data) const {
    return Check(rdmad_post_to(endpoint, name, data.data(), data.size(), RDMAD_FOREVER));
  }
  absl::Status Flush() const { return Check(rdmad_flush(endpoint, RDMAD_FOREVER)); }
  absl::StatusOr<std::shared_ptr<char>> Allocate(size_t size) const {
    rdmad_buffer buffer;
    RDMAD_RETURN_IF_ERROR(Check(rdmad_allocate(endpoint, size, &buffer, RDMAD_FOREVER)));
    return std::shared_ptr<char>(static_cast<char*>(buffer.data),
                                 [buffer](char*) mutable { rdmad_buffer_free(&buffer); });
  }
  absl::Status Receive(bool answer) const {
    rdmad_message message;
    int result = rdmad_recv(endpoint, &message, RDMAD_FOREVER);
    if (result == RDMAD_OK && answer) {
      result = rdmad_post_peer(endpoint, &message.peer, message.data, message.size, RDMAD_FOREVER);
    }
    return Check(result == RDMAD_OK ? rdmad_message_release(endpoint, &message) : result);
  }
  absl::Status ReceiveInto(std::span<char> buffer) const {
    rdmad_message message;
    const int result =
        rdmad_recv_into(endpoint, buffer.data(), buffer.size(), &message, RDMAD_FOREVER);
    return Check(result == RDMAD_OK ? rdmad_message_release(endpoint, &message) : result);
  }

  rdmad_endpoint* endpoint = nullptr;
};

// In microseconds.
inline absl::StatusOr<double> MedianTime(double seconds,
                                         const std::function<absl::Status()>& round_trip) {
  probe::Histogram times;
  for (int i = 0; i < kWarmUpMessages; ++i) RDMAD_RETURN_IF_ERROR(round_trip());
  const auto end = os::Clock::now() + std::chrono::duration<double>(seconds);
  for (auto start = os::Clock::now(); start < end;) {
    RDMAD_RETURN_IF_ERROR(round_trip());
    const auto now = os::Clock::now();
    times.Add(now - std::exchange(start, now));
  }
  return times.Microseconds(0.5);
}

template <typename Calls>
absl::Status Ask(const Calls& calls, const char* name, std::string_view payload) {
  RDMAD_RETURN_IF_ERROR(calls.Post(name, payload));
  return calls.Receive(/*answer=*/false);
}

// Gives the messages a second.
template <typename Calls>
absl::StatusOr<double> Pour(const Calls& calls, std::string_view payload, double seconds) {
  const size_t between_clock_reads = payload.size() <= 4096 ? 64 : 1;
  const auto start = os::Clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(os::Clock::now() - start).count();
  };
  size_t count = 0;
  for (; count < kWarmUpMessages || count % between_clock_reads != 0 || elapsed() < seconds;
       ++count) {
    RDMAD_RETURN_IF_ERROR(calls.Post("sink", payload));
  }
  RDMAD_RETURN_IF_ERROR(calls.Flush());
  return static_cast<double>(count) / elapsed();
}

// Keeps so many operations in flight, and gives the number that end in a second. A shorter run
// comes first, to warm up.
template <typename Start, typename Finish>
absl::StatusOr<double> RateInFlight(size_t window, double seconds, Start start, Finish finish) {
  double rate = 0;
  for (const double duration : {seconds / 4, seconds}) {
    std::deque<typename std::invoke_result_t<Start>::value_type> pending;
    const auto begun = os::Clock::now();
    const auto elapsed = [&] {
      return std::chrono::duration<double>(os::Clock::now() - begun).count();
    };
    size_t count = 0;
    for (; count % window != 0 || elapsed() < duration; ++count) {
      if (pending.size() == window) {
        RDMAD_RETURN_IF_ERROR(finish(pending.front()));
        pending.pop_front();
      }
      RDMAD_ASSIGN_OR_RETURN(auto next, start());
      pending.push_back(std::move(next));
    }
    for (auto& each : pending) RDMAD_RETURN_IF_ERROR(finish(each));
    rate = static_cast<double>(count) / elapsed();
  }
  return rate;
}

// The modes that every language's client has.
template <typename Calls>
absl::StatusOr<double> RunTraffic(const Calls& calls, const std::string& mode, double seconds,
                                  size_t bytes) {
  if (mode == "echo" || mode == "sink") {
    for (const bool answer = mode == "echo";;) RDMAD_RETURN_IF_ERROR(calls.Receive(answer));
  }
  if (mode == "sink-allocated") {
    RDMAD_ASSIGN_OR_RETURN(const std::shared_ptr<char> place, calls.Allocate(bytes));
    for (;;) RDMAD_RETURN_IF_ERROR(calls.ReceiveInto({place.get(), bytes}));
  }
  const std::string own(bytes, 'x');
  std::string_view payload = own;
  std::shared_ptr<char> shared;
  if (mode == "pour-allocated") {
    RDMAD_ASSIGN_OR_RETURN(shared, calls.Allocate(bytes));
    payload = {shared.get(), own.copy(shared.get(), bytes)};
  }
  if (mode == "ask") return MedianTime(seconds, [&] { return Ask(calls, "echo", payload); });
  RDMAD_RETURN_IF_ERROR(Pour(calls, payload, seconds / 4).status());  // To warm up.
  return Pour(calls, payload, seconds);
}

}  // namespace rdmad
