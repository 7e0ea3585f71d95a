// Answers every message with itself, and outlives its daemon.
#include <iostream>

#include "rdmad/endpoint.h"

// It never waits, so no client holds up another. One that has left 4,096 answers or 64 MiB unread
// loses them.
void Answer(rdmad::Endpoint& endpoint, const rdmad::MessageView& message) {
  absl::Status posted = endpoint.Post(message.peer, message.data, rdmad::kNoWait);
  if (absl::IsDeadlineExceeded(posted)) posted.Update(endpoint.Abandon(message.peer).status());
  if (!posted.ok()) std::cerr << posted.message() << '\n';
}

absl::Status Serve(const char* path) {
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, rdmad::Endpoint::Open(client, path, {.send_depth = 4096}));
  std::cerr << "ready\n";

  for (;;) {
    const absl::StatusOr<rdmad::MessageView> message = endpoint->ReceiveInPlace();
    if (message.ok()) {
      Answer(*endpoint, *message);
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
