#pragma once

#include <functional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "rdmad/v1/messages.pb.h"
#include "server/rpc/exchange_endpoint.h"

namespace rdmad::rpc {

// Between the peers of messages.proto and the address vector of one Exchange call.
class ExchangePeers {
 public:
  // `cancelled` cuts short a wait for the directory.
  ExchangePeers(const Backends& backends, const ExchangeEndpoint& endpoint,
                std::function<bool()> cancelled);

  absl::StatusOr<resources::EntryInfo> Find(const v1::Peer& peer);
  absl::StatusOr<resources::EntryInfo> Lookup(const resources::EntryKey& key) const;
  v1::Peer SenderOf(const rings::Completion& completion);

  // Once Find has inserted very many addresses, removes those that are not `in_use`.
  void Trim(absl::FunctionRef<bool(uint64_t peer)> in_use);

 private:
  absl::StatusOr<resources::EntryInfo> FindMember(const std::string& name) const;
  absl::StatusOr<resources::EntryInfo> Insert(const v1::Address& message);

  const Backends& backends_;
  const resources::Caller caller_;
  const resources::Ref vector_;
  const std::string group_;
  const std::function<bool()> cancelled_;
  absl::flat_hash_set<uint64_t> inserted_;
  resources::EntryInfo last_sender_;
};

}  // namespace rdmad::rpc
