#include "server/logging.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <array>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/os/run_directory.h"

namespace rdmad::server {
namespace {

// The variable alone is not enough: a program with another standard error may have inherited it.
bool StandardErrorIsJournal() {
  struct stat stream {};
  return fstat(STDERR_FILENO, &stream) == 0 &&
         os::Environment("JOURNAL_STREAM") == absl::StrCat(stream.st_dev, ":", stream.st_ino);
}

// Every line gets the prefix, so that no text within a message can choose its own level.
class JournalFormatter : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& out) override {
    constexpr std::array kPrefixByLevel = {SD_DEBUG,   SD_DEBUG, SD_INFO,
                                           SD_WARNING, SD_ERR,   SD_CRIT};
    const absl::string_view text(message.payload.data(), message.payload.size());
    for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      out.append(absl::StrCat(kPrefixByLevel.at(message.level), line, "\n"));
    }
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<JournalFormatter>();
  }
};

}  // namespace

void StartLogging() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("rdmad"));
  if (StandardErrorIsJournal()) {
    spdlog::set_formatter(std::make_unique<JournalFormatter>());
  } else {
    spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
  }
}

void ReportFailure(const std::string& message) {
  if (StandardErrorIsJournal()) {
    spdlog::error("{}", message);
  } else {
    std::cerr << "rdmad: " << message << '\n';
  }
}

}  // namespace rdmad::server
