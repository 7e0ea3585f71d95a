#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RDMAD_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                     \
    if (absl::Status rdmad_status = (expression); !rdmad_status.ok()) return rdmad_status; \
  } while (false)

#define RDMAD_JOIN_TOKENS(a, b) a##b
#define RDMAD_UNIQUE_NAME(line) RDMAD_JOIN_TOKENS(rdmad_result_, line)

// `target` may be a declaration, so it cannot be parenthesised.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RDMAD_ASSIGN_OR_RETURN(target, ...)                                           \
  auto RDMAD_UNIQUE_NAME(__LINE__) = (__VA_ARGS__);                                   \
  if (!RDMAD_UNIQUE_NAME(__LINE__).ok()) return RDMAD_UNIQUE_NAME(__LINE__).status(); \
  target = *std::move(RDMAD_UNIQUE_NAME(__LINE__))
// NOLINTEND(bugprone-macro-parentheses)
