// An endpoint of a daemon on another host, whose messages pass through gRPC.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "sdk/cpp/carrier.h"
#include "sdk/cpp/exchange_call.h"
#include "sdk/cpp/explain.h"

namespace rdmad::sdk {

class RemoteEndpoint final : public Carrier {
 public:
  static absl::StatusOr<std::unique_ptr<Carrier>> Connect(const Client& client,
                                                          const v1::OpenEndpointRequest& request,
                                                          const EndpointOptions& options);
  ~RemoteEndpoint() override;

  absl::Status Flush(std::optional<Deadline> deadline) override;
  absl::Status Finish() override;
  absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline) override;
  absl::Status Confirm() override;
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name) override;
  SendTotals totals() const override;
  uint64_t arriving_bytes() const override;
  int descriptor() const override { return changed_.get(); }
  void Interrupt() noexcept override;
  const v1::Endpoint& description() const override { return opened_.endpoint(); }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Unsettled {
    std::string peer;  // Its name, or else its address.
    size_t size = 0;
    bool watched = false;  // By a Send that waits.
  };
  struct KnownMember {
    uint64_t incarnation = 0;
    Deadline next_check;
  };

  RemoteEndpoint(Client client, const EndpointOptions& options);

  absl::Status Transmit(const Outgoing& outgoing) override;
  void ReleaseView() override { viewed_ = {}; }

  absl::StatusOr<uint64_t> Start(const Outgoing& outgoing, Deadline deadline);
  absl::Status CheckForRestart(const std::string& name);
  v1::ResolveRequest RequestToResolve(std::string_view name) const;

  // On the call's thread.
  void OnResponse(v1::ExchangeResponse& response);
  void OnEnd(const grpc::Status& status);

  // These need the mutex.
  absl::Status Await(Lock& lock, absl::FunctionRef<bool()> done, Deadline deadline);
  void AddPiece(const v1::Piece& piece);
  void Settle(uint64_t number, const absl::Status& cause, bool maybe_delivered);
  void Abandon(const absl::Status& cause);
  absl::Status TakeFailures();

  const Client client_;
  const bool confirms_;
  const os::Clock::duration linger_;
  const os::Descriptor changed_;  // Eventfds, because a signal handler cannot notify a condition.
  const os::Descriptor interrupt_;

  // The caller's own.
  Message viewed_;
  uint32_t unconfirmed_ = 0;
  absl::flat_hash_map<std::string, KnownMember> members_;

  mutable std::mutex mutex_;
  std::condition_variable may_read_;
  v1::ExchangeResponse::Opened opened_;
  absl::Status death_;
  bool closing_ = false;
  std::deque<Message> received_;
  uint64_t received_bytes_ = 0;
  Message arriving_;
  uint64_t arriving_size_ = 0;
  std::map<uint64_t, Unsettled> unsettled_;  // By number.
  uint64_t unsettled_bytes_ = 0;
  std::optional<absl::Status> watched_outcome_;
  absl::flat_hash_map<std::string, absl::Status> lost_peers_;
  SendFailures failures_;
  SendTotals totals_;

  std::unique_ptr<ExchangeCall> call_;  // Last, because its thread uses the rest.
};

}  // namespace rdmad::sdk
