#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "common/tls/connection.h"
#include "rdmad/v1/registry.grpc.pb.h"

namespace rdmad::rpc {

// The connection to the daemon that holds the directory, and why it fails. Safe from any thread.
class RegistryLink {
 public:
  using Stub = v1::Registry::Stub;

  explicit RegistryLink(std::string socket_path);
  RegistryLink(tls::HostPort where, std::shared_ptr<tls::WatchedFiles> files);

  // Does not wait for the network.
  std::shared_ptr<Stub> Current();

  // A channel that has failed refuses calls until its own back-off ends, and keeps its certificate.
  // With a new one, the caller alone decides when to try again.
  void Discard(const std::shared_ptr<Stub>& stub);
  // After a refusal, which a newer certificate may not get.
  void DiscardIfOutdated();

  // UNAVAILABLE, with the cause and the remedy of a call's failure. It may take two seconds.
  absl::Status Explain(const absl::Status& failure);
  absl::Status Unavailable(const std::string& reason) const;

 private:
  std::shared_ptr<grpc::Channel> OpenChannel();  // Needs mutex_.
  std::string ExplainSocket(const absl::Status& failure) const;
  std::string ExplainTls();

  const std::string place_;
  const tls::HostPort where_;
  const std::shared_ptr<tls::WatchedFiles> files_;  // Null for a Unix socket.

  std::mutex mutex_;
  std::shared_ptr<Stub> stub_;
  tls::Files stub_files_;

  std::mutex diagnosis_mutex_;
  absl::Status diagnosis_;
  std::chrono::steady_clock::time_point diagnosis_ends_;
};

}  // namespace rdmad::rpc
