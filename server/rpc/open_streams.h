#pragma once

#include <grpcpp/server_context.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/access/principal.h"
#include "server/resources/quotas.h"

namespace rdmad::rpc {

// The long calls of one kind. Each holds a thread, so their number is limited, and each outlasts
// the check at its start, so it is ended when its caller's certificate expires. Safe from any
// thread.
class OpenStreams {
 public:
  // With no limit, for calls that their caller's quota of sessions counts.
  OpenStreams() = default;
  // `what` ends the refusal, as in "watches, its limit; close some". With `accounts`, each also
  // counts against its caller's quota of watches.
  OpenStreams(size_t limit, std::string what, resources::Accounts* accounts = nullptr)
      : limit_(limit), what_(std::move(what)), accounts_(accounts) {}

  // Runs `serve`, or gives RESOURCE_EXHAUSTED at once.
  absl::Status Run(grpc::ServerContext& context, const access::Principal& caller,
                   absl::FunctionRef<absl::Status()> serve);
  // Of those that came with a certificate.
  void CancelIf(absl::FunctionRef<bool(const access::Principal&)> chosen);

 private:
  struct Stream {
    grpc::ServerContext* context;
    const access::Principal* caller;
    absl::Time due;  // To be looked at.
    uint64_t number = 0;
  };

  void EndExpired(const std::stop_token& stop);

  const size_t limit_ = SIZE_MAX;
  const std::string what_;
  resources::Accounts* const accounts_ = nullptr;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  size_t open_ = 0;
  uint64_t admitted_ = 0;
  std::map<std::pair<absl::Time, uint64_t>, Stream*> expiring_;
  std::jthread timer_;  // Started with the first of those.
};

}  // namespace rdmad::rpc
