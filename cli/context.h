// What every command needs: the global flags, the daemon, and a way to print.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/support/command_line.h"
#include "cli/support/output.h"
#include "cli/support/record.h"
#include "rdmad/client.h"

namespace rdmad::cli {

// The flags are set only once a command's action runs.
class Context {
 public:
  explicit Context(const GlobalFlags& flags) : flags_(flags) {}

  bool json() const { return flags_.json; }

  // What the operator makes lasts until the daemon stops.
  absl::StatusOr<Client> ConnectAsOperator() const { return Connect(/*session=*/false); }
  // What a session makes ends with this process. Endpoints need one.
  absl::StatusOr<Client> ConnectWithSession() const { return Connect(/*session=*/true); }

  // `columns` are the keys that people see. JSON has them all.
  Listing NewListing(std::vector<std::string> columns,
                     const std::vector<std::string>& optional_columns = {}) const {
    return {json(), std::move(columns), optional_columns};
  }

  absl::Status Print(const Record& record) const {
    return Write(json() ? record.Json() + "\n" : record.Text());
  }
  // A table, or an object that has the array under `key`.
  absl::Status Print(const std::string& key, const Listing& listing) const {
    return json() ? Print(Record().Add(key, listing)) : Write(listing.Render());
  }

  // Which daemon the flags and the environment name.
  absl::StatusOr<ClientOptions> Options(bool session = false) const {
    absl::StatusOr<ClientOptions> options =
        CompleteOptions({flags_.run_directory, session, flags_.server, flags_.tls_directory});
    if (!options.ok()) return UsageError(std::string(options.status().message()));
    return options;
  }

 private:
  absl::StatusOr<Client> Connect(bool session) const {
    RDMAD_ASSIGN_OR_RETURN(const ClientOptions options, Options(session));
    return Client::Connect(options);
  }

  const GlobalFlags& flags_;
};

inline Deadline AfterSeconds(std::optional<double> seconds) {
  if (!seconds) return kNoDeadline;
  return After(std::chrono::ceil<Deadline::duration>(std::chrono::duration<double>(*seconds)));
}

}  // namespace rdmad::cli
