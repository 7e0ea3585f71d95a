#include "sdk/c/error.h"

#include <array>

namespace rdmad::c {
namespace {

struct LastError {
  std::array<char, 2048> text;
  bool maybe_delivered;
  uint64_t unread;
};

thread_local LastError last_error;

}  // namespace

int Fail(rdmad_status status, std::string_view text) noexcept {
  LastError& last = last_error;
  size_t size = 0;
  for (const char c : text.substr(0, last.text.size() - 1)) {
    last.text[size++] = c >= ' ' && c <= '~' ? c : '?';
  }
  last.text[size] = '\0';
  last.maybe_delivered = false;
  last.unread = 0;
  return status;
}

int Fail(const core::Error& error) noexcept {
  Fail(error.status, error.text);
  last_error.maybe_delivered = error.maybe_delivered;
  last_error.unread = error.unread;
  return error.status;
}

}  // namespace rdmad::c

const char* rdmad_last_error() { return rdmad::c::last_error.text.data(); }

int rdmad_last_maybe_delivered() { return rdmad::c::last_error.maybe_delivered ? 1 : 0; }

uint64_t rdmad_last_unread() { return rdmad::c::last_error.unread; }
