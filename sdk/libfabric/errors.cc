#include "sdk/libfabric/errors.h"

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>

#include <cstdio>

#include "sdk/libfabric/provider.h"

namespace rdmad::libfabric {

int ErrorNumberOf(const core::Error& error) {
  switch (error.status) {
    case RDMAD_RING_FULL:
      return FI_EAGAIN;
    case RDMAD_TIMED_OUT:
      return FI_ETIMEDOUT;
    case RDMAD_NOT_RUNNING:
    case RDMAD_DAEMON_GONE:
    case RDMAD_UNAVAILABLE:
      return FI_ENETDOWN;
    case RDMAD_PERMISSION_DENIED:
      return FI_EACCES;
    case RDMAD_INVALID_ARGUMENT:
      return FI_EINVAL;
    case RDMAD_NO_RESOURCES:
    case RDMAD_PEER_NO_MEMORY:
      return FI_ENOMEM;
    case RDMAD_PEER_CLOSED:
    case RDMAD_PEER_RESTARTED:
      return FI_ECONNRESET;
    case RDMAD_UNKNOWN_PEER:
    case RDMAD_PEER_UNREACHABLE:
      return FI_EHOSTUNREACH;
    default:
      return FI_EIO;
  }
}

int Fail(const core::Error& error) { return Fail(ErrorNumberOf(error), error.text); }

int Fail(int number, const std::string& reason) {
  FI_WARN(&provider, FI_LOG_CORE, "%s\n", reason.c_str());
  return -number;
}

const char* GiveText(const char* text, char* buffer, size_t size) {
  if (buffer == nullptr || size == 0) return text;
  std::snprintf(buffer, size, "%s", text);
  return buffer;
}

}  // namespace rdmad::libfabric
