#include "sdk/core/stream_backend.h"

#include <cstring>

#include "sdk/core/outbox.h"

namespace rdmad::core {
namespace {

constexpr uint32_t kPieceBytes = 1 << 20;

std::string TextOf(const rdmad_relay_item& item) {
  return item.size != 0 ? std::string(static_cast<const char*>(item.data), item.size) : "";
}

Error ErrorOf(const rdmad_relay_item& item) {
  return {static_cast<rdmad_status>(item.status), TextOf(item), {}, item.maybe_delivered != 0};
}

}  // namespace

bool StreamBackend::Next(rdmad_relay_item& request) {
  Monitor::Lock lock = monitor().Acquire();
  const auto has_request = [&] {
    return confirms_ != 0 || credits_ != 0 || !names_to_find_.empty() || !requests_.empty();
  };
  changed_.wait(lock, [&] { return ended_ || closing_ || has_request(); });
  if (ended_ || !has_request()) return false;
  request = {};
  TakeRequest(request);
  request.peer = current_.peer.view();
  request.unread = confirmed_ - std::min(confirmed_, read_count_.in_turn());
  return true;
}

void StreamBackend::TakeRequest(rdmad_relay_item& item) {
  if (confirms_ != 0 || credits_ != 0) {
    item.kind = confirms_ != 0 ? RDMAD_RELAY_CONFIRM : RDMAD_RELAY_CREDIT;
    item.number = std::exchange(confirms_ != 0 ? confirms_ : credits_, 0);
    return;
  }
  if (!names_to_find_.empty()) {
    item.kind = RDMAD_RELAY_FIND;
    current_ = {.peer = {std::move(names_to_find_.front())}};
    return names_to_find_.pop_front();
  }
  Request& next = requests_.front();
  current_ = next;
  item.kind = next.written != 0 ? RDMAD_RELAY_PIECE : next.kind;
  item.number = next.size;
  item.status = next.envelope.piece_kind();
  item.version = next.envelope.tag;
  item.data = next.data.get() + next.written;
  item.size = std::min(next.size - next.written, kPieceBytes);
  next.written += item.size;
  if (next.written == next.size) requests_.pop_front();
}

void StreamBackend::Deliver(const rdmad_relay_item& response) {
  Monitor::Lock lock = monitor().Acquire();
  // The outbox and the inbox may belong to a later opening by now.
  const bool current = !closing_ && !left_ && !failure_;
  if (response.kind == RDMAD_RELAY_LEFT) {
    leaving_ = false;
  } else if (!current) {
    return;
  } else if (response.kind == RDMAD_RELAY_OPENED && response.version < kExchangeVersion) {
    failure_ = {
        RDMAD_VERSION_MISMATCH,
        "the daemon is older than this library; upgrade it, or use the library of its release"};
  } else if (response.kind == RDMAD_RELAY_OPENED) {
    info_ = {response.peer.address, TextOf(response), static_cast<uint32_t>(response.number)};
    credits_ = owner_.options.max_message_size != 0 ? owner_.options.request.receive_depth : 0;
    opened_ = true;
  } else if (response.kind == RDMAD_RELAY_OUTCOME) {
    const auto sent = tokens_.extract(response.number);
    if (sent) owner_.outbox.OnFinished(sent.mapped(), ErrorOf(response));
  } else if (response.kind == RDMAD_RELAY_FOUND) {
    const Peer peer = Peer::Of(response.peer);
    const auto lookup = lookups_.lower_bound(peer.name);  // The oldest.
    if (lookup != lookups_.end() && lookup->first == peer.name) {
      lookups_.extract(lookup).mapped()(ErrorOf(response), {peer});
    }
  } else if (response.kind == RDMAD_RELAY_UNREAD && opened_) {
    owner_.outbox.OnUnread(response.peer.address.incarnation, response.number);
  } else if (receiving_ && opened_) {
    AddPiece(response);  // Otherwise it is never confirmed, and fails at its sender.
  }
  monitor().Resume();
  // Not to read holds senders back. But outcomes come by the same stream, and must get through.
  changed_.wait(lock, [&] {
    return held_bytes_ < rings::kReceiveBudgetBytes || !tokens_.empty() || !lookups_.empty() ||
           !receiving_ || closing_;
  });
}

void StreamBackend::AddPiece(const rdmad_relay_item& piece) {
  if (piece.kind == RDMAD_RELAY_FIRST_PIECE) {
    arriving_.sender = Pinned<Sender>(*std::make_shared<Sender>(Peer::Of(piece.peer)));
    arriving_.size = std::min<uint64_t>(piece.number, rings::kMaxMessageBytes);
    arriving_.envelope = rings::Envelope::OfPiece(piece.status, piece.version);
    arrived_bytes_ = 0;
    failure_ = Buffer::OnHeap(arriving_.size, arriving_.buffer);
  }
  if (!arriving_.buffer) return;
  const size_t bytes = std::min<size_t>(piece.size, arriving_.size - arrived_bytes_);
  if (bytes != 0) std::memcpy(arriving_.buffer.data() + arrived_bytes_, piece.data, bytes);
  arrived_bytes_ += bytes;
  if (arrived_bytes_ != arriving_.size) return;
  arriving_.origin = Pinned<Backend>(*this);
  arriving_.data = arriving_.buffer.data();
  held_bytes_ += arriving_.size;
  owner_.inbox.Add(std::exchange(arriving_, {}));
  if ((owner_.options.flags & RDMAD_CONFIRM_RECEIVES) == 0) Confirm(1);
}

void StreamBackend::End(const Error& reason) {
  const Monitor::Lock lock = monitor().Acquire();
  ended_ = true;
  if (!failure_) failure_ = reason;
  requests_.clear();
  lookups_.clear();
  changed_.notify_all();
  monitor().Resume();
}

void StreamBackend::FindPeer(const Peer& peer, OnFound done) {
  if (peer.name.empty()) return done({}, {peer});  // The gateway inserts it.
  names_to_find_.push_back(peer.name);
  lookups_.emplace(peer.name, std::move(done));
  Flush();
}

// By address, so that it never goes to a successor.
void StreamBackend::Transmit(Destination& to, Buffer& buffer, uint32_t size,
                             const rings::Envelope& envelope, uint64_t token,
                             uint32_t /*in_flight*/) {
  requests_.push_back(
      {RDMAD_RELAY_FIRST_PIECE, {.address = to.peer.address}, buffer.Share(), size, envelope});
  tokens_[++transmitted_] = token;
}

void StreamBackend::Confirm(uint32_t count) {
  confirmed_ += count;
  confirms_ += count;
}

void StreamBackend::Recycle(const Arrival& arrival) {
  held_bytes_ -= arrival.size;
  ++credits_;
  Flush();
}

void StreamBackend::StopReceiving() {
  receiving_ = false;
  requests_.push_back({RDMAD_RELAY_STOP_RECEIVING});
}

void StreamBackend::Leave() {
  left_ = leaving_ = true;
  requests_.push_back({RDMAD_RELAY_LEAVE});
  Flush();
}

void StreamBackend::Close() {
  closing_ = true;
  Flush();
}

}  // namespace rdmad::core
