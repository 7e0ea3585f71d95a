// Saves a transport's endpoints and streams, and loads them into its successor. Links are made
// anew.
#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

// What names a stream. The link is null after a failure.
struct StreamKey {
  Link* Carry(Core& core, const HandOver& hand_over, Owner owner) {
    hand_over.archive(ticket, destination, remote.incarnation);
    hand_over.Carry(remote.host);
    hand_over.Carry(link_host);
    if (!hand_over.archive.loading() || !hand_over.archive.ok()) return nullptr;
    Link* link = core.LinkTo(link_host, owner);
    return link != nullptr ? link : core.LinkTo(link_host, kAdmins);
  }

  Ticket ticket = 0;
  uint64_t destination = 0;
  Remote remote;
  Host link_host;
};

void CarrySenders(Core& core, const HandOver& hand_over, Endpoint& endpoint) {
  const Owner owner = endpoint.options.owner;
  size_t count = hand_over.archive.Count(endpoint.senders.size());
  for (const auto& [incarnation, stream] : endpoint.senders) {
    StreamKey{stream->ticket(), 0, stream->remote(), stream->link().host()}.Carry(core, hand_over,
                                                                                  owner);
    stream->Carry(hand_over);
  }
  for (; hand_over.archive.loading() && count != 0; --count) {
    StreamKey key;
    Link* link = key.Carry(core, hand_over, owner);
    if (link == nullptr) return hand_over.archive.Fail("the transport has no room for a link");
    Sender& stream = core.senders.Restore(key.ticket, core, endpoint, *link, key.remote);
    endpoint.senders[key.remote.incarnation] = &stream;
    stream.Carry(hand_over);
  }
}

// With no endpoint, they are those whose own has stopped receiving.
void CarryReceivers(Core& core, const HandOver& hand_over, Endpoint* endpoint) {
  const Owner owner = endpoint != nullptr ? endpoint->options.owner : kAdmins;
  std::vector<Receiver*> streams;
  const auto choose = [&](Receiver& stream) {
    if (stream.endpoint() == endpoint) streams.push_back(&stream);
  };
  endpoint != nullptr ? core.ForEachReceiverOf(*endpoint, choose) : core.receivers.ForEach(choose);
  size_t count = hand_over.archive.Count(streams.size());
  for (Receiver* stream : streams) {
    StreamKey{stream->ticket(), stream->destination(), stream->remote(), stream->link().host()}
        .Carry(core, hand_over, owner);
    stream->Carry(hand_over);
  }
  for (; hand_over.archive.loading() && count != 0; --count) {
    StreamKey key;
    Link* link = key.Carry(core, hand_over, owner);
    if (link == nullptr) return hand_over.archive.Fail("the transport has no room for a link");
    Receiver& stream =
        core.receivers.Restore(key.ticket, core, endpoint, *link, key.remote, key.destination);
    core.receivers_by_pair[{key.destination, key.remote.incarnation}] = &stream;
    stream.Carry(hand_over);
  }
}

}  // namespace

void CarryEndpoint(Core& core, const HandOver& hand_over, Endpoint& endpoint) {
  Archive& archive = hand_over.archive;
  core.now = hand_over.now;
  std::vector<Ticket> waiting;
  waiting.reserve(endpoint.waiting.size());
  for (const Receiver* stream : endpoint.waiting) waiting.push_back(stream->ticket());
  archive(endpoint.receiving, endpoint.group, endpoint.name, endpoint.buffers, waiting,
          endpoint.announced, endpoint.last_claimed, endpoint.unconfirmed);
  endpoint.unread.Carry(hand_over);
  CarrySenders(core, hand_over, endpoint);
  CarryReceivers(core, hand_over, &endpoint);
  if (!archive.loading() || !archive.ok()) return;
  for (const Ticket ticket : waiting) endpoint.waiting.push_back(core.receivers.Find(ticket));
  endpoint.announced.ForEach(
      [&](Endpoint::Announced& each) { each.sender.host = hand_over.rehome(each.sender.host); });
  if (endpoint.client == nullptr) return;
  endpoint.buffers.ForEach(
      [&](Buffer& buffer) { hand_over.Require(endpoint.client->Relocate(buffer, 0)); });
}

void CarryRest(Core& core, const HandOver& hand_over) {
  core.now = hand_over.now;
  hand_over.archive(core.origin, core.opens_sent, core.opens_received, core.statistics, core.flows,
                    core.has_moved, core.settles_at, core.closed_endpoints);
  for (const uint64_t incarnation : core.closed_endpoints) {
    Endpoint& endpoint = core.endpoints[incarnation];
    endpoint.incarnation = incarnation;
    CarryEndpoint(core, hand_over, endpoint);
  }
  CarryReceivers(core, hand_over, nullptr);
  if (!hand_over.archive.loading()) return;
  core.senders.EndRestoring();
  core.receivers.EndRestoring();
}

}  // namespace rdmad::transport
