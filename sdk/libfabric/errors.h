#pragma once

#include <cstddef>

#include "sdk/core/error.h"

namespace rdmad::libfabric {

// A positive FI_E number.
int ErrorNumberOf(const core::Error& error);
// An error number cannot name the cause and the remedy, so libfabric's log gets them. This gives
// the negative number.
int Fail(const core::Error& error);
int Fail(int number, const std::string& reason);

// For fi_cq_strerror and fi_eq_strerror, whose `buffer` may be null.
const char* GiveText(const char* text, char* buffer, size_t size);

}  // namespace rdmad::libfabric
