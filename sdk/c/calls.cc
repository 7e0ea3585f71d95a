// The calls and replies of rdmad/rdmad.h.
#include "sdk/c/with_endpoint.h"

namespace c = rdmad::c;
using rdmad::core::Deadline;
using rdmad::core::Endpoint;

int rdmad_call(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
               rdmad_message* answer, int64_t timeout_ns) {
  if (const int status = c::CheckOutgoing(peer, data, size)) return status;
  if (answer == nullptr) return c::FailNull("the place for the answer");
  *answer = {};
  return c::With(endpoint, [&](Endpoint& self) {
    return self.MakeCall({*peer, {size, data}}, *answer, Deadline(timeout_ns));
  });
}

int rdmad_call_start(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data,
                     size_t size, uint64_t* call, int64_t timeout_ns) {
  if (const int status = c::CheckOutgoing(peer, data, size)) return status;
  if (call == nullptr) return c::FailNull("the place for the call");
  return c::With(endpoint, [&](Endpoint& self) {
    return self.StartCall({*peer, {size, data}}, *call, Deadline(timeout_ns));
  });
}

int rdmad_call_await(rdmad_endpoint* endpoint, uint64_t call, rdmad_message* answer,
                     int64_t timeout_ns) {
  if (answer == nullptr) return c::FailNull("the place for the answer");
  *answer = {};
  return c::With(endpoint, [&](Endpoint& self) {
    return self.AwaitAnswer(call, *answer, Deadline(timeout_ns));
  });
}

int rdmad_calls_ready(rdmad_endpoint* endpoint, uint64_t* calls, size_t capacity) {
  if (calls == nullptr && capacity != 0) return c::FailNull("the place for the calls");
  size_t count = 0;
  const int status = c::With(endpoint, [&](Endpoint& self) {
    count = self.ListReadyCalls({calls, capacity});
    return rdmad::core::Error();
  });
  return status != RDMAD_OK ? status : static_cast<int>(count);
}

int rdmad_call_forget(rdmad_endpoint* endpoint, uint64_t call) {
  return c::With(endpoint, [&](Endpoint& self) {
    self.ForgetCall(call);
    return rdmad::core::Error();
  });
}

int rdmad_reply(rdmad_endpoint* endpoint, const rdmad_peer* caller, uint64_t call, const void* data,
                size_t size, int64_t timeout_ns) {
  if (const int status = c::CheckOutgoing(caller, data, size)) return status;
  if (call == 0 || caller->address.incarnation == 0) {
    return c::Fail(
        RDMAD_INVALID_ARGUMENT,
        "that message is no call, so nobody waits for a reply; send to its peer instead");
  }
  return c::With(endpoint, [&](Endpoint& self) {
    return self.Submit({.peer = *caller,
                        .payload = {size, data},
                        .envelope = {call, rdmad::rings::TagKind::kReply}},
                       Deadline(timeout_ns), nullptr);
  });
}
