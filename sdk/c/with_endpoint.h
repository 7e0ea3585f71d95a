// What every call on an open endpoint starts with.
#pragma once

#include "sdk/c/error.h"
#include "sdk/c/handles.h"

namespace rdmad::c {

template <typename Action>
int With(rdmad_endpoint* handle, Action&& action) {
  const Held held(handle);
  return held ? Report(action(held.endpoint())) : held.Fail();
}

inline int FailNull(const char* what) {
  return Fail(RDMAD_INVALID_ARGUMENT, std::string(what) + " is null; give a valid pointer");
}

inline int CheckOutgoing(const rdmad_peer* peer, const void* data, size_t size) {
  if (peer == nullptr) return FailNull("the peer");
  return data == nullptr && size != 0 ? FailNull("the data") : RDMAD_OK;
}

}  // namespace rdmad::c
