#pragma once

#include <openssl/rand.h>

#include <cstdlib>

namespace rdmad::runtime {

// For secrets, so there is no going on without it.
inline void FillRandomly(void* bytes, int count) {
  if (RAND_bytes(static_cast<unsigned char*>(bytes), count) != 1) std::abort();
}

}  // namespace rdmad::runtime
