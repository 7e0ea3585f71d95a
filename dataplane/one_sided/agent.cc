#include "dataplane/one_sided/agent.h"

namespace rdmad::one_sided {

size_t Agent::Serve(transport::Time now) {
  return lanes_.TakeEvents(now, [&](const Event& event) {
    const bool of_write = event.signal == Signal::kWriteData;
    switch (event.kind) {
      case Event::Kind::kSignal:
        return OnSignal(event, now);
      case Event::Kind::kSignalFailed:
        if (event.signal == Signal::kRequest) initiator_.OnRequestFailed(event);
        if (event.signal == Signal::kPull) target_.OnDrop(event);
        return;
      case Event::Kind::kOffer:
        if (of_write) return target_.OnOffer(event, now);
        return event.signal == Signal::kReadData ? initiator_.OnOffer(event) : lanes_.Refuse();
      case Event::Kind::kDataEnd:
        return of_write == event.sent ? initiator_.OnDataEnd(event) : target_.OnDataEnd(event);
      case Event::Kind::kTick:
        target_.OnTick(now);
        return initiator_.OnTick();
    }
  });
}

void Agent::OnSignal(const Event& event, transport::Time now) {
  if (event.signal == Signal::kRequest) return target_.OnRequest(event, now);
  if (event.signal == Signal::kDrop) return target_.OnDrop(event);
  initiator_.OnAnswer(event);
}

void Agent::Carry(const transport::HandOver& hand_over) {
  target_.Carry(hand_over);
  initiator_.Carry(hand_over);
  lanes_.Carry(hand_over, [this](uint64_t peer, uint64_t part, Signal signal, bool sent) {
    return (signal == Signal::kWriteData) == sent ? initiator_.ScatterOf(peer, part)
                                                  : target_.ScatterOf(peer, part);
  });
}

}  // namespace rdmad::one_sided
