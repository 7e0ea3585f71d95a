#include "cli/support/output.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "cli/support/record.h"

namespace rdmad::cli {

absl::Status OutputError() {
  return absl::DataLossError(absl::StrCat("cannot write to standard output: ", std::strerror(errno),
                                          "; make room, or send it elsewhere"));
}

absl::Status Write(std::string_view bytes) {
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() &&
                       std::fflush(stdout) == 0;
  return written || errno == EPIPE ? absl::OkStatus() : OutputError();
}

void Note(const std::string& text) {
  std::fprintf(stderr, "rdmactl: %s\n", Printable(text).c_str());
}

}  // namespace rdmad::cli
