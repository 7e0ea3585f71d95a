// The grants and transfers of rdmad/rdmad.h.
#include "sdk/core/one_sided.h"

#include "sdk/c/with_endpoint.h"

namespace rdmad::c {
namespace {

static_assert(RDMAD_READ == rings::kRead && RDMAD_WRITE == rings::kWrite);

int StartTransfer(rdmad_endpoint* endpoint, const rdmad_transfer_request* request, uint32_t access,
                  uint64_t* transfer) {
  if (request == nullptr || transfer == nullptr) return FailNull("the request or its place");
  if (request->peer == nullptr) return FailNull("the peer");
  if ((request->token == nullptr && request->token_size != 0) ||
      (request->memory == nullptr && request->memory_size != 0) ||
      (request->ranges == nullptr && request->range_count != 0)) {
    return FailNull("the token, the memory or the list of ranges");
  }
  return With(endpoint, [&](core::Endpoint& self) {
    return core::OneSided(self).Start(*request, access, *transfer);
  });
}

}  // namespace
}  // namespace rdmad::c

namespace c = rdmad::c;
using rdmad::core::Deadline;
using rdmad::core::Endpoint;
using rdmad::core::OneSided;

int rdmad_share(rdmad_endpoint* endpoint, void* data, size_t size, uint32_t access,
                const rdmad_peer* peer, int64_t lifetime_ns, rdmad_token* token,
                int64_t timeout_ns) {
  if (token == nullptr) return c::FailNull("the place for the token");
  return c::With(endpoint, [&](Endpoint& self) {
    return OneSided(self).Share({static_cast<std::byte*>(data), size}, access, peer, lifetime_ns,
                                *token, Deadline(timeout_ns));
  });
}

int rdmad_revoke(rdmad_endpoint* endpoint, const rdmad_token* token, int64_t timeout_ns) {
  if (token == nullptr) return c::FailNull("the token");
  return c::With(endpoint, [&](Endpoint& self) {
    return OneSided(self).Revoke(*token, Deadline(timeout_ns));
  });
}

int rdmad_read(rdmad_endpoint* endpoint, const rdmad_transfer_request* request,
               uint64_t* transfer) {
  return c::StartTransfer(endpoint, request, RDMAD_READ, transfer);
}

int rdmad_write(rdmad_endpoint* endpoint, const rdmad_transfer_request* request,
                uint64_t* transfer) {
  return c::StartTransfer(endpoint, request, RDMAD_WRITE, transfer);
}

int rdmad_transfer_await(rdmad_endpoint* endpoint, uint64_t transfer, int64_t timeout_ns) {
  return c::With(endpoint, [&](Endpoint& self) {
    return OneSided(self).Await(transfer, Deadline(timeout_ns));
  });
}

int rdmad_transfer_peek(rdmad_endpoint* endpoint, uint64_t transfer, int64_t timeout_ns) {
  return c::With(endpoint, [&](Endpoint& self) {
    return OneSided(self).Peek(transfer, Deadline(timeout_ns));
  });
}

int rdmad_transfer_cancel(rdmad_endpoint* endpoint, uint64_t transfer) {
  return c::With(endpoint, [&](Endpoint& self) {
    OneSided(self).Cancel(transfer);
    return rdmad::core::Error();
  });
}

int rdmad_transfer_forget(rdmad_endpoint* endpoint, uint64_t transfer) {
  return c::With(endpoint, [&](Endpoint& self) {
    OneSided(self).Forget(transfer);
    return rdmad::core::Error();
  });
}
