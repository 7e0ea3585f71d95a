#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

// Anybody can make us owe a Reset or an EchoReply, and so need a link. Together they count as one
// more owner.
constexpr Owner kStrangers = UINT32_MAX;

// Frames find their link through a ticket or the link's name rather than by the packet's source,
// because a port with several GIDs may answer from another than the one that we sent to.
class Dispatcher {
 public:
  Dispatcher(Core& core, const Host& from, const wire::Header& header, wire::Reader reader)
      : core_(core), from_(from), header_(header), reader_(reader) {}

  // False if the packet is malformed. The frames before the fault have taken effect.
  bool Run() {
    using wire::Type;
    do {
      Type type{};
      if (!reader_.Get(type)) return false;
      if (type == Type::kChunk) return Read<wire::Chunk>();
      if (type == Type::kSignal) return ReadSignal();
      if (type == Type::kEcho) return Read<wire::Echo>();
      if (!ReadFrame(type)) return false;
    } while (!reader_.rest().empty());
    if (answering_ != nullptr) answering_->Acknowledge(header_);
    return true;
  }

 private:
  bool ReadFrame(wire::Type type) {
    switch (type) {
      case wire::Type::kMessages:
        return ReadMessages();
      case wire::Type::kAck:
        return Read<wire::Ack>();
      case wire::Type::kOpen:
        return ReadOpen();
      case wire::Type::kStatus:
        return ReadStatus();
      case wire::Type::kProbe:
        return Read<wire::Probe>();
      case wire::Type::kReset:
        return Read<wire::Reset>();
      case wire::Type::kClose:
        return Read<wire::Close>();
      case wire::Type::kEchoReply:
        return Read<wire::EchoReply>();
      default:
        return false;
    }
  }

  bool ReadOpen() {
    wire::Open open;
    std::string_view name;
    uint64_t proof = 0;
    const std::span<const std::byte> bytes = reader_.rest();
    if (!reader_.Get(open) || !reader_.GetName(open.name_bytes, name) || !reader_.Get(proof))
      return false;
    if (!core_.secrets.Verify(bytes.first(sizeof open + name.size()), proof)) {
      ++core_.statistics.drop_unproven;
    } else if (!core_.opens_received.Admit(open.origin, open.serial)) {
      ++core_.statistics.drop_duplicate;
    } else {
      On(open, name);
    }
    return true;
  }

  bool ReadStatus() {
    wire::Status status;
    if (!reader_.Get(status) || status.grants > wire::kMaxGrants) return false;
    const auto grants = std::span(core_.grants).first(status.grants);
    for (wire::Grant& grant : grants) {
      if (!reader_.Get(grant)) return false;
    }
    if (Sender* stream = Live(core_.senders, status.sender)) {
      stream->OnStatus(status, grants, header_, from_);
    }
    return true;
  }

  bool ReadMessages() {
    wire::Messages frame;
    wire::Records records;
    if (!reader_.Get(frame) || !reader_.GetRecords(frame, records) ||
        records.bytes.size() > core_.config.mtu) {
      return false;
    }
    if (Receiver* stream = Live(core_.receivers, frame.receiver)) {
      stream->OnPacket(header_, from_);
      stream->OnMessages(records);
      answering_ = &stream->link();
    }
    return true;
  }

  bool ReadSignal() {
    if (core_.rc == nullptr || !core_.rc->Serves(from_)) return false;
    core_.rc->OnSignal(from_, reader_.rest());
    return true;
  }

  template <typename Frame>
  bool Read() {
    Frame frame;
    if (!reader_.Get(frame)) return false;
    On(frame);
    return true;
  }

  template <typename Stream>
  Stream* Live(const Slab<Stream>& streams, Ticket ticket) {
    Stream* stream = streams.Find(ticket);
    if (stream == nullptr) ++core_.statistics.drop_stale_stream;
    return stream;
  }

  Link* LinkNamed(uint32_t name) {
    Link* link = core_.links.At(name & ((1U << Core::kLinkSlotBits) - 1));
    return link != nullptr && link->name() == name ? link : nullptr;
  }

  void On(const wire::Ack& ack) {
    if (Link* link = LinkNamed(ack.link)) link->OnAck(ack);
  }

  void On(const wire::Echo& echo) {
    if (echo.destination != 0 && !core_.endpoints.contains(echo.destination)) return;
    Reply({wire::Type::kEchoReply, echo.token,
           sizeof header_ + wire::kFrameBytes<wire::Echo> + reader_.rest().size()});
  }

  void On(const wire::EchoReply& reply) {
    if (Link* link = LinkNamed(static_cast<uint32_t>(reply.token))) link->OnEchoReply(reply);
  }

  void On(const wire::Open& open, std::string_view name) {
    if (open.mtu < kMinMtu || open.sender == 0 || open.source == 0) {
      ++core_.statistics.drop_malformed;
      return;
    }
    const std::pair pair(open.destination, open.source);
    if (const auto known = core_.receivers_by_pair.find(pair);
        known != core_.receivers_by_pair.end()) {
      Receiver& stream = *known->second;
      if (open.sender == stream.sender()) {
        stream.LowerMtu(open.mtu);
        return Answer(stream);
      }
      if (open.serial < stream.open_serial()) {
        ++core_.statistics.drop_stale_stream;
        return;
      }
      // The sender gave that stream up. Its late packets must not arrive after the new one's.
      stream.Destroy(Result::kClosed);
    }
    const auto endpoint = core_.endpoints.find(open.destination);
    if (endpoint == core_.endpoints.end()) return Reset(open.sender, 0);
    Endpoint& target = endpoint->second;
    // One that is closing still wants to hear what became of its messages.
    if (open.unread != 0 ? target.client == nullptr : !target.receiving) {
      return Reset(open.sender, 0);
    }
    const Owner owner = target.options.owner;
    Link* link = core_.stream_shares.HasRoom(owner) ? core_.LinkTo(from_, owner) : nullptr;
    if (link == nullptr) {
      ++core_.statistics.drop_stale_stream;
      return;
    }
    Receiver& stream = core_.receivers.Add(core_, target, *link, open, name);
    core_.receivers_by_pair[pair] = &stream;
    if (open.unread != 0) {
      target.client->OnUnread(open.source, open.unread);
      stream.Orphan();
    }
    Answer(stream);
  }

  void On(const wire::Probe& probe) {
    Receiver* stream = Live(core_.receivers, probe.receiver);
    if (stream == nullptr || stream->sender() != probe.sender) {
      return Reset(probe.sender, probe.receiver);
    }
    stream->OnWritten(probe.written);
    Answer(*stream);
  }

  void On(const wire::Reset& reset) {
    if (Sender* stream = Live(core_.senders, reset.sender)) stream->OnReset(reset);
  }

  void On(const wire::Close& close) {
    if (Receiver* stream = Live(core_.receivers, close.receiver)) stream->Destroy(Result::kClosed);
  }

  void On(const wire::Chunk& frame) {
    Receiver* stream = Live(core_.receivers, frame.receiver);
    if (stream == nullptr) return;
    stream->OnPacket(header_, from_);
    if (stream->OnChunk(frame, reader_.rest())) stream->link().Acknowledge(header_);
  }

  // A sender asks at once on each path that it moves to, and again until it hears from us.
  void Answer(Receiver& stream) {
    stream.MoveTo(from_);
    stream.OnPacket(header_, from_);
    stream.Report();
  }

  void Reset(Ticket sender, Ticket receiver) {
    if (core_.now >= core_.settles_at) Reply({wire::Type::kReset, receiver, sender});
  }

  void Reply(const Control& control) {
    Link* link = core_.LinkTo(from_, kStrangers);
    if (link == nullptr) return;
    link->OnPacket(header_);
    link->Queue(control);
  }

  Core& core_;
  const Host& from_;
  const wire::Header& header_;
  wire::Reader reader_;
  Link* answering_ = nullptr;  // That of a stream which the packet had messages for.
};

}  // namespace

void Dispatch(Core& core, const Host& from, std::span<const std::byte> packet) {
  ++core.statistics.packets_received;
  if (!packet.empty() && packet.front() != std::byte{wire::kVersion}) {
    ++core.statistics.drop_wire_version;
    return;
  }
  wire::Reader reader(packet);
  wire::Header header;
  if (!reader.Get(header) || !Dispatcher(core, from, header, reader).Run()) {
    ++core.statistics.drop_malformed;
  }
}

}  // namespace rdmad::transport
