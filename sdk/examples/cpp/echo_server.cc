// Answers every message with itself, and outlives its daemon.
//
// It never waits to send, so no client holds up another. Answers that find a client's window full
// go to a backlog, which is dropped if it stands still or grows too large.
#include <deque>
#include <iostream>
#include <map>

#include "rdmad/endpoint.h"

constexpr std::chrono::seconds kPatience{5};
constexpr std::chrono::milliseconds kRetry{1};
constexpr size_t kMostBytes = size_t{1} << 30;

class Backlog {
 public:
  void Add(rdmad::Message answer) {
    bytes_ += sizeof answer + answer.data.size();
    answers_.push_back(std::move(answer));
  }

  // True once nothing is left.
  bool Post(rdmad::Endpoint& endpoint) {
    for (; !answers_.empty(); answers_.pop_front()) {
      const rdmad::Message& answer = answers_.front();
      const absl::Status posted = endpoint.Post(answer.peer, answer.data, rdmad::kNoWait);
      if (absl::IsDeadlineExceeded(posted)) {
        if (rdmad::Deadline::clock::now() < give_up_ && bytes_ < kMostBytes) return false;
        endpoint.Abandon(answer.peer).IgnoreError();
        return true;
      }
      if (!posted.ok()) std::cerr << posted.message() << '\n';
      bytes_ -= sizeof answer + answer.data.size();
      give_up_ = rdmad::After(kPatience);
    }
    return true;
  }

 private:
  std::deque<rdmad::Message> answers_;
  size_t bytes_ = 0;
  rdmad::Deadline give_up_ = rdmad::After(kPatience);
};

// Until a receive fails.
absl::Status Answer(rdmad::Endpoint& endpoint) {
  std::map<uint64_t, Backlog> backlogs;  // By the client's incarnation.
  for (rdmad::Deadline retry = rdmad::After(kRetry);;) {
    auto message = endpoint.Receive(backlogs.empty() ? rdmad::kNoDeadline : retry);
    if (message.ok()) {
      const uint64_t client = message->peer.address.incarnation;
      backlogs[client].Add(*std::move(message));
      if (backlogs[client].Post(endpoint)) backlogs.erase(client);
    } else if (!absl::IsDeadlineExceeded(message.status())) {
      return message.status();
    }
    if (rdmad::Deadline::clock::now() < retry) continue;
    for (auto each = backlogs.begin(); each != backlogs.end();) {
      each = each->second.Post(endpoint) ? backlogs.erase(each) : std::next(each);
    }
    retry = rdmad::After(kRetry);
  }
}

absl::Status Serve(const char* path) {
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, rdmad::Endpoint::Open(client, path));
  std::cerr << "ready\n";

  for (;;) {
    absl::Status failure = Answer(*endpoint);
    if (!absl::IsUnavailable(failure)) return failure;
    std::cerr << failure.message() << '\n';
    RDMAD_RETURN_IF_ERROR(endpoint->Reopen(rdmad::kNoDeadline));
    std::cerr << "ready again\n";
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
