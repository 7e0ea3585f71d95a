#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "sdk/core/endpoint.h"

namespace rdmad::rpc {

// An endpoint as the gateway wants it: a message comes in pieces, and sending never waits. Safe
// from any thread.
class GatewayEndpoint final : public core::Endpoint {
 public:
  // Call Free before dropping the endpoint.
  static core::Error Open(core::Options options, const std::shared_ptr<core::Session>& session,
                          std::shared_ptr<GatewayEndpoint>& endpoint);

  // Reserve gives the errors of Outbox::Reserve, and a draft ends with Commit or Discard.
  core::Error Reserve(const rdmad_peer& peer, size_t size, bool overdraw, core::Draft& draft);
  core::Error Commit(const rdmad_peer& peer, core::Draft& draft, uint64_t& ticket);
  void Discard(core::Draft& draft);
  // Nothing while it has none.
  std::optional<core::Error> TakeOutcome(uint64_t ticket);
  void ForgetName(const std::string& name);

  void StopReceiving();
  void LeaveGroup();
  // See Backend::LimitClaims and SetUnread.
  void LimitClaims(uint64_t count);
  void SetUnread(uint64_t count);
  // Whether a message waits for Receive, or for a claim.
  bool HoldsMessages();
  // Why it has stopped working, if it has.
  core::Error Check();

 private:
  explicit GatewayEndpoint(core::Options options) : Endpoint(std::move(options)) {}

  void WithBackend(const std::function<void(core::Backend&)>& action);
};

}  // namespace rdmad::rpc
