#include "server/servers.h"

#include <thread>

#include "common/base/status.h"

namespace rdmad::server {
namespace {

std::vector<os::Descriptor> CopiesOf(const std::vector<os::Descriptor>& sockets) {
  std::vector<os::Descriptor> copies;
  copies.reserve(sockets.size());
  for (const os::Descriptor& socket : sockets) copies.push_back(os::Descriptor::Copy(socket.get()));
  return copies;
}

}  // namespace

Servers::~Servers() {
  serving_.clear();
  draining_.clear();
  attach_.Pause();
}

absl::Status Servers::Start() {
  using rpc::GrpcServer;
  backends_.gate.Open();
  RDMAD_RETURN_IF_ERROR(attach_.Resume(sockets_.attach));
  const auto keep = [this](GrpcServer::Started server) -> absl::Status {
    if (!server.ok()) return server.status();
    serving_.push_back(*std::move(server));
    return absl::OkStatus();
  };
  if (!sockets_.tcp.empty())
    RDMAD_RETURN_IF_ERROR(
        keep(GrpcServer::OnTcp(CopiesOf(sockets_.tcp), tls_, backends_, registry_)));
  RDMAD_RETURN_IF_ERROR(keep(GrpcServer::OnClientSocket(CopiesOf(sockets_.client), backends_)));
  return keep(GrpcServer::OnAdminSocket(CopiesOf(sockets_.admin), backends_, registry_));
}

absl::Status Servers::Pause() {
  using namespace std::chrono_literals;
  constexpr auto kPatience = 2000ms;
  std::erase_if(draining_, [](const auto& server) { return server->drained(); });
  for (const auto& server : serving_) server->StopAccepting();
  std::this_thread::sleep_for(10ms);  // A client that has just connected makes its first call.
  for (auto& server : std::exchange(serving_, {}))
    draining_.emplace_back(std::move(server))->SendClientsAway();
  const auto give_up = os::Clock::now() + kPatience;
  const bool calls_ended = backends_.gate.Close(kPatience);
  attach_.Pause();
  while (!attach_.idle() && os::Clock::now() < give_up) std::this_thread::sleep_for(200us);
  if (calls_ended && attach_.idle()) return absl::OkStatus();
  return absl::UnavailableError(
      "a request has been waiting for a device or the directory for 2 s; try again");
}

}  // namespace rdmad::server
