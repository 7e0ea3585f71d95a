#pragma once

#include <memory>

#include "sdk/core/stream_backend.h"

struct rdmad_relay {
  std::shared_ptr<rdmad::core::Monitor> monitor;  // The stream needs it.
  std::shared_ptr<rdmad::core::StreamBackend> stream;
};
