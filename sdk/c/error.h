#pragma once

#include <string_view>

#include "sdk/core/error.h"

namespace rdmad::c {

// These make it this thread's last error, without allocating, and return its status.
int Fail(rdmad_status status, std::string_view text) noexcept;
int Fail(const core::Error& error) noexcept;

inline int Report(const core::Error& error) noexcept { return error ? Fail(error) : RDMAD_OK; }

}  // namespace rdmad::c
