#include "server/gateway/gateway_endpoint.h"

namespace rdmad::rpc {

core::Error GatewayEndpoint::Open(core::Options options,
                                  const std::shared_ptr<core::Session>& session,
                                  std::shared_ptr<GatewayEndpoint>& endpoint) {
  const std::shared_ptr<GatewayEndpoint> self(new GatewayEndpoint(std::move(options)));
  if (core::Error error = self->Connect(session, core::Deadline(RDMAD_FOREVER))) return error;
  endpoint = self;
  return {};
}

core::Error GatewayEndpoint::Reserve(const rdmad_peer& peer, size_t size, bool overdraw,
                                     core::Draft& draft) {
  const Call call(*this);
  if (core::Error error = CheckWorking()) return error;
  core::Error error = outbox().Reserve(peer, size, /*waits=*/false, overdraw, draft);
  draft.route = nullptr;
  return error;
}

core::Error GatewayEndpoint::Commit(const rdmad_peer& peer, core::Draft& draft, uint64_t& ticket) {
  const Call call(*this);
  return Endpoint::Commit(peer, draft, &ticket);
}

void GatewayEndpoint::Discard(core::Draft& draft) {
  const Call call(*this);
  draft = {};
}

std::optional<core::Error> GatewayEndpoint::TakeOutcome(uint64_t ticket) {
  const Call call(*this);
  return outbox().outcomes().Claim(ticket);
}

void GatewayEndpoint::ForgetName(const std::string& name) {
  const Call call(*this);
  outbox().ForgetName(name);
}

void GatewayEndpoint::StopReceiving() { WithBackend(&core::Backend::StopReceiving); }

void GatewayEndpoint::LeaveGroup() {
  Call call(*this);
  const std::shared_ptr<core::Backend> leaving = backend();
  if (leaving == nullptr) return;
  leaving->Leave();
  core::Deadline grace(kLongestGrace);
  AwaitEnd(call, grace, *leaving);
}

void GatewayEndpoint::LimitClaims(uint64_t count) {
  WithBackend([&](core::Backend& backend) { backend.LimitClaims(count); });
}

void GatewayEndpoint::SetUnread(uint64_t count) {
  WithBackend([&](core::Backend& backend) { backend.SetUnread(count); });
}

bool GatewayEndpoint::HoldsMessages() {
  const Call call(*this);
  return !inbox().empty() || outbox().expects_large_messages();
}

core::Error GatewayEndpoint::Check() {
  const Call call(*this);
  return CheckWorking();
}

void GatewayEndpoint::WithBackend(const std::function<void(core::Backend&)>& action) {
  const Call call(*this);
  if (backend() != nullptr) action(*backend());
  Pump();
}

}  // namespace rdmad::rpc
