#include "sdk/c/session.h"

#include "sdk/c/error.h"

namespace rdmad::c {

int CheckUsable(const rdmad_session* session) {
  if (session == nullptr) return Fail(RDMAD_INVALID_ARGUMENT, "the session is null; open one");
  return Report(session->session->Check());
}

std::string RunDirectoryOr(const char* run_directory) {
  return run_directory != nullptr && *run_directory != '\0' ? run_directory
                                                            : core::DefaultRunDirectory();
}

int Attach(rdmad_session* session, rings::AttachKind kind, uint64_t handle, Attached& attached) {
  if (const int status = CheckUsable(session)) return status;
  core::Reply reply = session->session->Call({.kind = kind, .handle = handle});
  if (reply.error.status == RDMAD_FAILED_PRECONDITION) reply.error.status = RDMAD_INVALID_ARGUMENT;
  if (reply.error) return Fail(reply.error);
  if (kind == rings::AttachKind::kCompletionQueue) {
    if (const int status = Report(reply.CheckDescriptors(2))) return status;
    attached.wake_socket = std::move(reply.descriptors[1]);
  }
  attached.reply = reply.head;
  return Report(reply.Map(0, reply.head.bytes, attached.memory));
}

}  // namespace rdmad::c

namespace c = rdmad::c;
namespace core = rdmad::core;

const char* rdmad_default_run_directory() {
  thread_local std::string directory;
  directory = core::DefaultRunDirectory();
  return directory.c_str();
}

int rdmad_daemon_check(const char* run_directory) {
  return c::Report(core::CheckDaemon(c::RunDirectoryOr(run_directory)));
}

int rdmad_session_open(const char* run_directory, rdmad_session** session) {
  if (session == nullptr) return c::Fail(RDMAD_INVALID_ARGUMENT, "give a place for the session");
  *session = nullptr;
  std::shared_ptr<core::Session> opened;
  if (const core::Error error = core::Session::Connect(c::RunDirectoryOr(run_directory), opened)) {
    return c::Fail(error);
  }
  if (const core::Error error = opened->AwaitGreeting()) return c::Fail(error);
  *session = new rdmad_session{opened};
  return RDMAD_OK;
}

const char* rdmad_session_token(const rdmad_session* session) {
  return session != nullptr ? session->session->token() : "";
}

int rdmad_session_check(const rdmad_session* session) { return c::CheckUsable(session); }

int rdmad_session_descriptor(const rdmad_session* session) {
  const int status = c::CheckUsable(session);
  return status == RDMAD_OK || status == RDMAD_DAEMON_GONE ? session->session->descriptor()
                                                           : status;
}

void rdmad_session_close(rdmad_session* session) {
  if (session != nullptr && !session->session->inherited()) session->session->Close();
}

void rdmad_session_free(rdmad_session* session) {
  // In a child of fork(), its locks may be held by threads that are not there.
  if (session != nullptr && !session->session->inherited()) delete session;
}

int rdmad_region_map(rdmad_session* session, uint64_t region, void** memory, size_t* size) {
  if (memory == nullptr || size == nullptr) {
    return c::Fail(RDMAD_INVALID_ARGUMENT, "give places for the memory and its size");
  }
  c::Attached attached;
  if (const int status =
          c::Attach(session, rdmad::rings::AttachKind::kMemoryRegion, region, attached)) {
    return status;
  }
  *size = attached.reply.bytes;
  *memory = attached.memory.release();
  return RDMAD_OK;
}

void rdmad_region_unmap(void* memory, size_t size) {
  if (memory != nullptr) munmap(memory, size);
}
