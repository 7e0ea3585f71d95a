#include "dataplane/probe/responder.h"

#include <algorithm>

namespace rdmad::probe {

bool Responder::Poll() {
  return station_.Poll([this](const auto&... datagram) { Handle(datagram...); },
                       [](const rings::Completion&) { /* To its sender, a lost answer. */ }) != 0;
}

void Responder::Handle(const rings::Completion& completion, Header header,
                       const std::byte* payload) {
  if (completion.peer == rings::kNoPeer || (completion.flags & rings::kStranger) != 0)
      [[unlikely]] {
    if (header.type == Type::kQuery) on_unknown_sender_(completion);
    return;
  }
  if (header.type == Type::kData || header.type == Type::kDataAndQuery) {
    ++RunOf(completion.peer, header.run).received;
  }
  if (header.type == Type::kEcho) {
    header.type = Type::kEchoReply;
    if (completion.length > station_.layout().send_size)
      return station_.SendLarge(completion.peer, completion.length, header);
    if (std::byte* reply = station_.Send(completion.peer, completion.length, header))
      std::memcpy(reply + sizeof header, payload + sizeof header,
                  completion.length - sizeof header);
  } else if (header.type == Type::kQuery || header.type == Type::kDataAndQuery) {
    const Tally tally{{Type::kTally, header.run, header.sequence},
                      RunOf(completion.peer, header.run).received,
                      station_.layout().receive_depth};
    std::byte* reply = station_.Send(completion.peer, sizeof tally, tally.header);
    if (reply != nullptr) std::memcpy(reply, &tally, sizeof tally);
  }
}

Responder::Run& Responder::RunOf(uint64_t peer, uint16_t id) {
  const auto matches = [&](const Run& run) { return run.peer == peer && run.id == id; };
  if (matches(runs_.front())) [[likely]]
    return runs_.front();
  auto* const found = std::find_if(runs_.begin(), runs_.end() - 1, matches);
  if (!matches(*found)) *found = {peer, id, 0};
  std::rotate(runs_.begin(), found, found + 1);
  return runs_.front();
}

}  // namespace rdmad::probe
