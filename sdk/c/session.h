#pragma once

#include <memory>
#include <string>

#include "sdk/core/session.h"

struct rdmad_session {
  std::shared_ptr<rdmad::core::Session> session;
};

namespace rdmad::c {

// RDMAD_OK unless it is null, inherited or has ended.
int CheckUsable(const rdmad_session* session);

// A null or empty one means the default.
std::string RunDirectoryOr(const char* run_directory);

// One of the daemon's objects, mapped.
struct Attached {
  rings::AttachReply reply;
  core::Mapping memory;
  os::Descriptor wake_socket;  // A completion queue's.
};

int Attach(rdmad_session* session, rings::AttachKind kind, uint64_t handle, Attached& attached);

}  // namespace rdmad::c
