#pragma once

#include <initializer_list>
#include <string_view>

#include "rdmad/rings.h"

namespace rdmad::c {

// Makes the parts this thread's last error, without allocating, and returns `status`.
int Fail(rdmad_status status, std::initializer_list<std::string_view> parts) noexcept;

// For a system call that has just failed for want of something.
int FailForResources(std::string_view what) noexcept;

int FailForked() noexcept;
int FailDaemonGone(std::string_view run_directory) noexcept;

}  // namespace rdmad::c
