#include "cli/support/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/support/output.h"
#include "common/base/text.h"

namespace rdmad::cli {
namespace {

constexpr char kUsagePayload[] = "rdmad.cli/usage";

// The innermost command that was named.
const CLI::App* Chosen(const CLI::App* app) {
  while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
  return app;
}

std::string FullName(const CLI::App* app) {
  return (app->get_parent() != nullptr ? FullName(app->get_parent()) + " " : "") + app->get_name();
}

}  // namespace

absl::Status UsageError(const std::string& message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kUsagePayload, {});
  return status;
}

Option Option::Required() const { return Option(option_->required()); }

Option Option::Excludes(Option other) const { return Option(option_->excludes(other.option_)); }

Command Command::Add(const std::string& name, const std::string& description) const {
  const Command command(line_, app_->add_subcommand(name, description));
  command.AddGlobalFlags();
  return command;
}

void Command::AddGlobalFlags() const {
  constexpr char kGroup[] = "Global options";
  app_->require_subcommand(0, 1);
  Text("--run-dir", line_->flags_.run_directory,
       "The daemon's run directory (default: $RDMAD_RUN_DIR, your own daemon's, or /run/rdmad)");
  app_->get_option("--run-dir")->type_name("DIR")->group(kGroup)->take_last();
  Text("--server", line_->flags_.server,
       "Use the daemon that listens there, over TCP (default: $RDMAD_SERVER)");
  app_->get_option("--server")->type_name("HOST:PORT")->group(kGroup)->take_last();
  Text("--tls-dir", line_->flags_.tls_directory,
       "With --server: holds ca.crt, tls.crt and tls.key (default: $RDMAD_TLS_DIR)");
  app_->get_option("--tls-dir")->type_name("DIR")->group(kGroup)->take_last();
  Flag("--json", line_->flags_.json, "Print JSON: one object, or one a line for streams");
  app_->get_option("--json")->group(kGroup);
}

void Command::Run(std::function<absl::Status()> action) const {
  line_->actions_[app_] = std::move(action);
}

Option Command::Flag(const std::string& names, bool& target, const std::string& help) const {
  return Option(app_->add_flag(names, target, help));
}

Option Command::Text(const std::string& names, std::string& target, const std::string& help) const {
  return Value(names, "TEXT", help, [&target](const std::string& text) {
    target = text;
    return text.empty() ? absl::InvalidArgumentError("the value is empty; give one")
                        : absl::OkStatus();
  });
}

Option Command::Texts(const std::string& names, std::vector<std::string>& target,
                      const std::string& help) const {
  CLI::Option* option = app_->add_option(names, target, help);
  // A flag takes one value each time, so that it does not swallow a positional argument.
  return Option(names.starts_with('-') ? option->allow_extra_args(false) : option);
}

Option Command::Choice(const std::string& names, std::string& target,
                       const std::vector<std::string>& choices, const std::string& help) const {
  return Value(names, absl::StrJoin(choices, "|"), help, [&target, choices](const auto& text) {
    target = text;
    if (std::count(choices.begin(), choices.end(), text) != 0) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not known; give one of ", absl::StrJoin(choices, ", ")));
  });
}

Option Command::Value(const std::string& names, const std::string& type, const std::string& help,
                      std::function<absl::Status(const std::string&)> store) const {
  const auto callback = [names, store = std::move(store)](const std::string& text) {
    if (const absl::Status status = store(text); !status.ok()) {
      throw CLI::ValidationError(names, std::string(status.message()));
    }
  };
  return Option(app_->add_option_function<std::string>(names, callback, help)->type_name(type));
}

absl::Status Command::CheckRange(uint64_t value, Range range, uint64_t type_max) {
  const uint64_t max = std::min(range.max, type_max);
  if (value >= range.min && value <= max) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(value, " is out of range; give ", range.min, " to ", max));
}

CommandLine::CommandLine(const std::string& version, GlobalFlags& flags)
    : flags_(flags),
      app_(std::make_unique<CLI::App>("Controls and tests rdmad, this host's RDMA daemon.",
                                      "rdmactl")) {
  app_->set_version_flag("--version", "rdmactl " + version);
  app_->footer("Exit codes: 0 success, 1 failure, 2 wrong usage.");
  root().AddGlobalFlags();
}

CommandLine::~CommandLine() = default;

absl::Status CommandLine::ParseAndRun(int argc, const char* const* argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    return Write(absl::StrCat(version.what(), "\n"));
  } catch (const CLI::CallForHelp&) {
    const CLI::App* command = Chosen(app_.get());
    const CLI::App* parent = command->get_parent();
    return Write(command->help(parent != nullptr ? FullName(parent) : ""));
  } catch (const CLI::ParseError& error) {
    return UsageError(error.what());
  }
  const CLI::App* command = Chosen(app_.get());
  if (const auto action = actions_.find(command); action != actions_.end()) return action->second();
  const auto name = [](std::string* out, const CLI::App* app) { *out += app->get_name(); };
  return UsageError("a command is missing; give one of " +
                    absl::StrJoin(command->get_subcommands(nullptr), ", ", name));
}

int CommandLine::Run(int argc, const char* const* argv) {
  const absl::Status status = ParseAndRun(argc, argv);
  if (status.ok()) return 0;
  Note(std::string(status.message()));
  if (!status.GetPayload(kUsagePayload).has_value()) return 1;
  Note("see `" + FullName(Chosen(app_.get())) + " --help`");
  return 2;
}

}  // namespace rdmad::cli
