// The calls of rdmad/rdmad.h on an open endpoint: checks of their pointers, and then the core.
#include <fcntl.h>

#include <cerrno>
#include <cstring>

#include "sdk/c/session.h"
#include "sdk/c/with_endpoint.h"

namespace rdmad::c {
namespace {

using core::Deadline;
using core::Endpoint;
using core::Error;

// Afterwards, frees an endpoint that has been closed and holds no message.
template <typename Action>
int WithAndMaybeFree(rdmad_endpoint* handle, Action&& action) {
  int status = RDMAD_OK;
  {
    const Held held(handle);
    if (!held) return held.Fail();
    status = Report(action(held));
    if (!held.free_when_finished() || !held.endpoint().Finished()) return status;
  }
  FreeHandle(handle);
  return status;
}

int Descriptor(rdmad_endpoint* handle, Error (core::Monitor::*get)(int&)) {
  int descriptor = -1;
  const int status = With(handle, [&](Endpoint& endpoint) { return (endpoint.*get)(descriptor); });
  return status != RDMAD_OK ? status : descriptor;
}

// With no `file`, the daemon makes the memory.
int GetBuffer(rdmad_endpoint* endpoint, size_t size, os::Descriptor file, rdmad_buffer* buffer,
              int64_t timeout_ns) {
  if (buffer == nullptr) return FailNull("the buffer");
  *buffer = {};
  return With(endpoint, [&](Endpoint& self) {
    core::Allocation memory;
    Error error = self.Allocate(size, std::move(file), memory, Deadline(timeout_ns));
    if (!error)
      *buffer = {memory.data.get(), memory.size, new std::shared_ptr<std::byte>(memory.data)};
    return error;
  });
}

}  // namespace
}  // namespace rdmad::c

namespace c = rdmad::c;
using rdmad::core::Deadline;
using rdmad::core::Endpoint;
using rdmad::core::Error;
using rdmad::rings::Envelope;

int rdmad_reopen(rdmad_endpoint* endpoint, int64_t timeout_ns) {
  return c::With(endpoint, [&](Endpoint& self) { return self.Reopen(Deadline(timeout_ns)); });
}

int rdmad_close(rdmad_endpoint* endpoint) {
  return c::WithAndMaybeFree(endpoint, [](const c::Held& held) {
    held.free_when_finished() = true;
    return held.endpoint().Shutdown(Deadline(held.linger_ns()));
  });
}

int rdmad_shutdown(rdmad_endpoint* endpoint, int64_t linger_ns) {
  return c::With(endpoint, [&](Endpoint& self) { return self.Shutdown(Deadline(linger_ns)); });
}

void rdmad_free(rdmad_endpoint* endpoint) { c::FreeHandle(endpoint); }

int rdmad_send_to(rdmad_endpoint* endpoint, const char* name, const void* data, size_t size,
                  int64_t timeout_ns) {
  const rdmad_peer peer{name};
  return rdmad_send_peer(endpoint, &peer, data, size, timeout_ns);
}

int rdmad_send_peer(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
                    int64_t timeout_ns) {
  return rdmad_send_tagged(endpoint, peer, 0, data, size, timeout_ns);
}

int rdmad_send_tagged(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t tag,
                      const void* data, size_t size, int64_t timeout_ns) {
  if (const int status = c::CheckOutgoing(peer, data, size)) return status;
  return c::With(endpoint, [&](Endpoint& self) {
    return self.Send({.peer = *peer, .payload = {size, data}, .envelope = Envelope::Tagged(tag)},
                     Deadline(timeout_ns));
  });
}

int rdmad_post_to(rdmad_endpoint* endpoint, const char* name, const void* data, size_t size,
                  int64_t timeout_ns) {
  const rdmad_peer peer{name};
  return rdmad_post_peer(endpoint, &peer, data, size, timeout_ns);
}

int rdmad_post_peer(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
                    int64_t timeout_ns) {
  return rdmad_submit_tagged(endpoint, peer, 0, data, size, nullptr, 0, timeout_ns);
}

int rdmad_post_tagged(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t tag,
                      const void* data, size_t size, int64_t timeout_ns) {
  return rdmad_submit_tagged(endpoint, peer, tag, data, size, nullptr, 0, timeout_ns);
}

int rdmad_post_in_place(rdmad_endpoint* endpoint, const rdmad_peer* peer, size_t size,
                        void (*fill)(void*, void*, size_t), void* context, int64_t timeout_ns) {
  if (peer == nullptr || fill == nullptr) return c::FailNull("the peer or the fill function");
  return c::With(endpoint, [&](Endpoint& self) {
    return self.Submit({*peer, {size, nullptr, fill, context}}, Deadline(timeout_ns), nullptr);
  });
}

int rdmad_submit(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
                 uint64_t* ticket, uint32_t flags, int64_t timeout_ns) {
  return rdmad_submit_tagged(endpoint, peer, 0, data, size, ticket, flags, timeout_ns);
}

int rdmad_submit_tagged(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t tag,
                        const void* data, size_t size, uint64_t* ticket, uint32_t flags,
                        int64_t timeout_ns) {
  if (const int status = c::CheckOutgoing(peer, data, size)) return status;
  if (flags > RDMAD_WILL_RETRY) {
    return c::Fail(RDMAD_INVALID_ARGUMENT, "a flag is unknown; give 0 or RDMAD_WILL_RETRY");
  }
  return c::With(endpoint, [&](Endpoint& self) {
    return self.Submit({.peer = *peer,
                        .payload = {size, data},
                        .will_retry = flags != 0,
                        .envelope = Envelope::Tagged(tag)},
                       Deadline(timeout_ns), ticket);
  });
}

int rdmad_await(rdmad_endpoint* endpoint, uint64_t ticket, int64_t timeout_ns) {
  return c::With(endpoint,
                 [&](Endpoint& self) { return self.AwaitOutcome(ticket, Deadline(timeout_ns)); });
}

int rdmad_forget(rdmad_endpoint* endpoint, uint64_t ticket) {
  return c::With(endpoint, [&](Endpoint& self) {
    self.Forget(ticket);
    return Error();
  });
}

int rdmad_flush(rdmad_endpoint* endpoint, int64_t timeout_ns) {
  return rdmad_flush_first(endpoint, UINT64_MAX, timeout_ns);
}

int rdmad_flush_first(rdmad_endpoint* endpoint, uint64_t posted, int64_t timeout_ns) {
  return c::With(endpoint,
                 [&](Endpoint& self) { return self.Flush(posted, Deadline(timeout_ns)); });
}

int rdmad_abandon(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t* count) {
  if (peer == nullptr) return c::FailNull("the peer");
  uint64_t unwanted = 0;
  return c::With(endpoint, [&](Endpoint& self) {
    return self.Abandon(*peer, count != nullptr ? *count : unwanted);
  });
}

int rdmad_resolve(rdmad_endpoint* endpoint, const char* name, rdmad_address* address,
                  int64_t timeout_ns) {
  if (address == nullptr) return c::FailNull("the place for the address");
  return c::With(
      endpoint, [&](Endpoint& self) { return self.Resolve(name, *address, Deadline(timeout_ns)); });
}

int rdmad_allocate(rdmad_endpoint* endpoint, size_t size, rdmad_buffer* buffer,
                   int64_t timeout_ns) {
  return c::GetBuffer(endpoint, size, {}, buffer, timeout_ns);
}

int rdmad_adopt(rdmad_endpoint* endpoint, int memfd, rdmad_buffer* buffer, int64_t timeout_ns) {
  rdmad::os::Descriptor file(fcntl(memfd, F_DUPFD_CLOEXEC, 0));
  if (file.valid()) return c::GetBuffer(endpoint, 0, std::move(file), buffer, timeout_ns);
  return errno == EBADF
             ? c::Fail(RDMAD_INVALID_ARGUMENT, "that descriptor is not open; give a memfd")
             : c::Fail(rdmad::core::ResourcesError("pass the memfd"));
}

void rdmad_buffer_free(rdmad_buffer* buffer) {
  if (buffer == nullptr) return;
  delete static_cast<std::shared_ptr<std::byte>*>(std::exchange(*buffer, {}).owner);
}

int rdmad_recv(rdmad_endpoint* endpoint, rdmad_message* message, int64_t timeout_ns) {
  return rdmad_recv_matching(endpoint, nullptr, nullptr, message, timeout_ns);
}

int rdmad_recv_matching(rdmad_endpoint* endpoint, const rdmad_peer* peer, const uint64_t* tag,
                        rdmad_message* message, int64_t timeout_ns) {
  if (message == nullptr) return c::FailNull("the place for the message");
  *message = {};
  return c::With(endpoint, [&](Endpoint& self) {
    return self.Receive(*message, SIZE_MAX, Deadline(timeout_ns), {peer, tag});
  });
}

int rdmad_recv_into(rdmad_endpoint* endpoint, void* buffer, size_t capacity, rdmad_message* message,
                    int64_t timeout_ns) {
  return rdmad_recv_matching_into(endpoint, nullptr, nullptr, buffer, capacity, message,
                                  timeout_ns);
}

int rdmad_recv_matching_into(rdmad_endpoint* endpoint, const rdmad_peer* peer, const uint64_t* tag,
                             void* buffer, size_t capacity, rdmad_message* message,
                             int64_t timeout_ns) {
  if (message == nullptr) return c::FailNull("the place for the message");
  if (buffer == nullptr && capacity != 0) return c::FailNull("the buffer");
  *message = {};
  return c::With(endpoint, [&](Endpoint& self) {
    return self.ReceiveInto({static_cast<std::byte*>(buffer), capacity}, *message,
                            Deadline(timeout_ns), {peer, tag});
  });
}

int rdmad_recv_with(rdmad_endpoint* endpoint, void (*copy)(void*, const rdmad_message*),
                    void* context, int64_t timeout_ns) {
  if (copy == nullptr) return c::FailNull("the copy function");
  return c::WithAndMaybeFree(endpoint, [&](const c::Held& held) {
    return held.endpoint().Consume(copy, context, Deadline(timeout_ns));
  });
}

int rdmad_message_release(rdmad_endpoint* endpoint, rdmad_message* message) {
  if (message == nullptr) return c::FailNull("the message");
  return c::WithAndMaybeFree(endpoint, [&](const c::Held& held) {
    Error error = held.endpoint().Release(message->token);
    if (!error) *message = {};
    return error;
  });
}

int rdmad_message_keep(rdmad_endpoint* endpoint, const rdmad_message* message) {
  if (message == nullptr) return c::FailNull("the message");
  return c::With(endpoint, [&](Endpoint& self) { return self.Keep(message->token); });
}

int rdmad_message_put_back(rdmad_endpoint* endpoint, rdmad_message* message) {
  if (message == nullptr) return c::FailNull("the message");
  return c::With(endpoint, [&](Endpoint& self) {
    Error error = self.PutBack(message->token);
    if (!error) *message = {};
    return error;
  });
}

int rdmad_confirm(rdmad_endpoint* endpoint, int64_t timeout_ns) {
  return c::With(endpoint,
                 [&](Endpoint& self) { return self.Confirm(UINT32_MAX, Deadline(timeout_ns)); });
}

int rdmad_descriptor(rdmad_endpoint* endpoint) {
  return c::Descriptor(endpoint, &Endpoint::ReadableDescriptor);
}

int rdmad_event_descriptor(rdmad_endpoint* endpoint) {
  return c::Descriptor(endpoint, &Endpoint::EventDescriptor);
}

int rdmad_rearm(rdmad_endpoint* endpoint) {
  return c::With(endpoint, [](Endpoint& self) {
    self.Rearm();
    return Error();
  });
}

void rdmad_endpoint_interrupt(rdmad_endpoint* endpoint) {
  if (const c::Held held(endpoint); held) held.endpoint().Interrupt();
}

int rdmad_endpoint_info(rdmad_endpoint* endpoint, rdmad_info* info) {
  if (info == nullptr) return c::FailNull("the place for the info");
  return c::With(endpoint, [&](Endpoint& self) {
    *info = self.Info();
    return Error();
  });
}

int rdmad_endpoint_description(rdmad_endpoint* endpoint, void* buffer, size_t capacity) {
  const c::Held held(endpoint);
  if (!held) return held.Fail();
  const std::string description = held.endpoint().Description();
  if (buffer != nullptr && description.size() <= capacity)
    description.copy(static_cast<char*>(buffer), capacity);
  return static_cast<int>(description.size());
}

int rdmad_endpoint_session(rdmad_endpoint* endpoint, rdmad_session** session) {
  if (session == nullptr) return c::FailNull("the place for the session");
  return c::With(endpoint, [&](Endpoint& self) -> Error {
    const std::shared_ptr<rdmad::core::Session> owner = self.session();
    if (owner == nullptr)
      return {RDMAD_FAILED_PRECONDITION,
              "the endpoint is remote or has ended, and so has no session"};
    *session = new rdmad_session{owner};
    return {};
  });
}
