// Two endpoints of the group "shop": one asks by name, and the other answers whoever asked.
#include <chrono>
#include <iostream>

#include "rdmad/endpoint.h"

absl::Status Run() {
  using namespace std::chrono_literals;

  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(auto front, rdmad::Endpoint::Open(client, "shop/front"));
  RDMAD_ASSIGN_OR_RETURN(auto cache, rdmad::Endpoint::Open(client, "shop/cache"));

  RDMAD_RETURN_IF_ERROR(front->Send("cache", "hello"));
  RDMAD_ASSIGN_OR_RETURN(const rdmad::Message request, cache->Receive(rdmad::After(5s)));
  RDMAD_RETURN_IF_ERROR(cache->Send(request.peer, request.data + ", " + request.peer.name));

  RDMAD_ASSIGN_OR_RETURN(const rdmad::Message answer, front->Receive(rdmad::After(5s)));
  std::cout << answer.peer.name << " says: " << answer.data << '\n';
  return absl::OkStatus();
}

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
