#include "cli/support/output.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "cli/support/record.h"
#include "dataplane/base/status.h"

namespace rdmad::cli {
namespace {

absl::Status Outcome(bool written) {
  if (written || errno == EPIPE) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("cannot write to standard output: ", std::strerror(errno),
                                          "; make room, or send it elsewhere"));
}

}  // namespace

absl::Status WriteBuffered(std::string_view bytes) {
  return Outcome(std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size());
}

absl::Status FlushOutput() { return Outcome(std::fflush(stdout) == 0); }

absl::Status Write(std::string_view bytes) {
  RDMAD_RETURN_IF_ERROR(WriteBuffered(bytes));
  return FlushOutput();
}

void Note(const std::string& text) {
  std::fprintf(stderr, "rdmactl: %s\n", Printable(text).c_str());
}

}  // namespace rdmad::cli
