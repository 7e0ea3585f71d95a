#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "common/os/descriptor.h"
#include "common/rings/attach.h"
#include "rdmad/rings.h"
#include "sdk/c/lineage.h"

namespace rdmad::c {

using PathText = std::array<char, sizeof(sockaddr_un::sun_path)>;

struct Unmapper {
  void operator()(std::byte* memory) const noexcept { rdmad_region_unmap(memory, size); }
  size_t size = 0;
};

// One of the daemon's objects, mapped.
struct Attached {
  rings::AttachReply reply;
  std::unique_ptr<std::byte, Unmapper> memory;
  os::Descriptor wake_socket;  // A completion queue's.
};

int Attach(rdmad_session* session, rings::AttachKind kind, uint64_t handle, Attached& attached);

}  // namespace rdmad::c

struct rdmad_session {
  rdmad::c::Lineage lineage;
  rdmad::c::PrivateSocket socket{AF_UNIX, SOCK_SEQPACKET};
  rdmad::c::PathText run_directory{};
  decltype(rdmad::rings::AttachReply::text) token{};
  std::atomic<bool> closed = false;
  std::mutex mutex;  // Keeps each reply with its request.
};
