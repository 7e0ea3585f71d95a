#include "sdk/c/relay.h"

#include "sdk/c/error.h"
#include "sdk/core/status_codes.h"

namespace c = rdmad::c;
namespace core = rdmad::core;

int rdmad_relay_next(rdmad_relay* relay, rdmad_relay_item* request) {
  if (relay == nullptr || request == nullptr) {
    return c::Fail(RDMAD_INVALID_ARGUMENT, "give a relay, and a place for the request");
  }
  return relay->stream->Next(*request) ? RDMAD_OK : c::Fail(core::ClosedError());
}

int rdmad_relay_deliver(rdmad_relay* relay, const rdmad_relay_item* response) {
  if (relay == nullptr || response == nullptr ||
      (response->data == nullptr && response->size != 0)) {
    return c::Fail(RDMAD_INVALID_ARGUMENT, "give a relay, and a response with its data");
  }
  relay->stream->Deliver(*response);
  return RDMAD_OK;
}

void rdmad_relay_end(rdmad_relay* relay, int code, const char* message) {
  if (relay == nullptr) return;
  // To an endpoint's caller, a time-out or an interrupt would mean that its own wait has ended.
  const bool gone = code == 0 || code == core::kUnavailable || code == core::kCancelled ||
                    code == core::kDeadlineExceeded;
  relay->stream->End(
      {gone ? RDMAD_DAEMON_GONE : core::StatusOfGrpcCode(code), message != nullptr ? message : ""});
}

void rdmad_relay_free(rdmad_relay* relay) { delete relay; }
