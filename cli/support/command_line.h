// Declares commands and their options. It keeps CLI11, which is slow to compile, in one file.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/support/numbers.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace rdmad::cli {

// Gives exit code 2. Any other error gives 1.
absl::Status UsageError(const std::string& message);

struct GlobalFlags {
  std::string run_directory;
  std::string server;
  std::string tls_directory;
  bool json = false;
};

class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  Option Required() const;
  Option Excludes(Option other) const;

 private:
  CLI::Option* option_;
};

struct Range {
  uint64_t min = 0;
  uint64_t max = std::numeric_limits<uint64_t>::max();  // The target's type limits it too.
};

class CommandLine;

// A handle. `names` is "NAME" for a positional argument, or else like "-c,--count". A target keeps
// its value unless the option is given, and must outlive the CommandLine: have the action own it.
class Command {
 public:
  Command Add(const std::string& name, const std::string& description) const;
  // A command without an action needs a subcommand.
  void Run(std::function<absl::Status()> action) const;

  Option Flag(const std::string& names, bool& target, const std::string& help) const;
  // Refuses an empty value, which usually is a shell variable that was not set.
  Option Text(const std::string& names, std::string& target, const std::string& help) const;
  Option Texts(const std::string& names, std::vector<std::string>& target,
               const std::string& help) const;
  Option Choice(const std::string& names, std::string& target,
                const std::vector<std::string>& choices, const std::string& help) const;

  // Targets are unsigned integers, or double for Seconds, or optional ones.
  template <typename Target>
  Option Number(const std::string& names, Target& target, const std::string& help,
                Range range = {}) const {
    return Integer(names, "N", ParseNumber, target, help, range);
  }
  template <typename Target>
  Option Size(const std::string& names, Target& target, const std::string& help,
              Range range = {}) const {
    return Integer(names, "SIZE", ParseSize, target, help, range);
  }
  template <typename Target>
  Option Seconds(const std::string& names, Target& target, const std::string& help) const {
    return Value(names, "SECONDS", help, [&target](const std::string& text) {
      const absl::StatusOr<double> seconds = ParseSeconds(text);
      if (seconds.ok()) target = *seconds;
      return seconds.status();
    });
  }

 private:
  friend class CommandLine;

  Command(CommandLine* line, CLI::App* app) : line_(line), app_(app) {}

  Option Value(const std::string& names, const std::string& type, const std::string& help,
               std::function<absl::Status(const std::string&)> store) const;
  static absl::Status CheckRange(uint64_t value, Range range, uint64_t type_max);
  void AddGlobalFlags() const;

  template <typename Target>
  Option Integer(const std::string& names, const std::string& type,
                 absl::StatusOr<uint64_t> (*parse)(const std::string&), Target& target,
                 const std::string& help, Range range) const {
    using Unsigned = typename decltype(std::optional(target))::value_type;
    return Value(names, type, help, [parse, range, &target](const std::string& text) {
      const absl::StatusOr<uint64_t> value = parse(text);
      if (!value.ok()) return value.status();
      target = static_cast<Unsigned>(*value);
      return CheckRange(*value, range, std::numeric_limits<Unsigned>::max());
    });
  }

  CommandLine* line_;
  CLI::App* app_;
};

class CommandLine {
 public:
  // Every command takes the global flags, which are written to `flags`.
  CommandLine(const std::string& version, GlobalFlags& flags);
  ~CommandLine();

  Command root() { return {this, app_.get()}; }

  // Runs the chosen command, reports any error and returns the exit code.
  int Run(int argc, const char* const* argv);

 private:
  friend class Command;

  absl::Status ParseAndRun(int argc, const char* const* argv);

  GlobalFlags& flags_;
  std::unique_ptr<CLI::App> app_;
  std::map<const CLI::App*, std::function<absl::Status()>> actions_;
};

}  // namespace rdmad::cli
