// Answers every message with itself, and outlives its daemon.
#include <iostream>

#include "rdmad/endpoint.h"

absl::Status Serve(const char* path) {
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, rdmad::Endpoint::Open(client, path));
  std::cerr << "ready\n";

  for (;;) {
    const absl::StatusOr<rdmad::MessageView> message = endpoint->ReceiveInPlace();
    if (message.ok()) {
      // Post does not wait for the outcome, so a peer that has died holds up no other.
      const absl::Status posted = endpoint->Post(message->peer, message->data);
      if (!posted.ok()) std::cerr << posted.message() << '\n';
    } else if (absl::IsUnavailable(message.status())) {
      std::cerr << message.status().message() << '\n';
      RDMAD_RETURN_IF_ERROR(endpoint->Reopen(rdmad::kNoDeadline));
      std::cerr << "ready again\n";
    } else {
      return message.status();
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: " << argv[0] << " GROUP/NAME\n";
    return 2;
  }
  std::cerr << Serve(argv[1]).message() << '\n';
  return 1;
}
