// Sending signals, and what each one means on arrival.
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "dataplane/engine/messenger.h"
#include "server/resources/rc_connector.h"

namespace rdmad::resources {
namespace {

using SignalKind = RcSignal::Kind;

constexpr size_t kMaxRcPeers = 16'384;
// A letter waits for a directory that is away.
constexpr size_t kMaxLettersUnderWay = 256;
// A request holds room in the pool, so no peer may keep it waiting for ever.
constexpr uint32_t kMostRepeatsWhileWaiting = 16;

// One for each message port, so that a letter wakes no other engine or daemon at that address.
std::string BoxOf(const std::array<uint8_t, 16>& gid, uint16_t lid, uint32_t qpn) {
  const std::string port =
      lid != 0 ? absl::StrCat("lid-", lid)
               : absl::BytesToHexString({reinterpret_cast<const char*>(gid.data()), gid.size()});
  return absl::StrCat(port, "-", absl::Hex(qpn));
}

}  // namespace

void RcConnector::SetMail(std::optional<Mail> mail) {
  mail_ = std::move(mail);
  for (auto& [handle, pool] : pools_) Listen(pool);
}

void RcConnector::Listen(Pool& pool) {
  pool.mailbox = nullptr;
  if (!mail_) return;
  const auto read = [this, handle = pool.handle,
                     port = static_cast<uint16_t>(pool.port->index)](const std::string& letter) {
    const auto bytes = std::as_bytes(std::span(letter));
    const std::optional<RcSignal> signal = RcSignal::Parse(bytes);
    if (!signal) {
      ++refused_;
    } else {
      // It needs no proof, since only daemons can write a letter.
      const Host from{signal->gid, signal->qpn, signal->lid, port};
      LaterIfRoom(handle, [this, from, signal](Pool& to) { OnSignal(to, from, *signal); });
    }
  };
  pool.mailbox =
      mail_->listen(BoxOf(pool.address.gid.bytes, pool.address.lid, pool.address.qpn), read);
}

RcSignal RcConnector::Blank(const Pool& pool, const Host& to, SignalKind kind, uint64_t id) {
  return {.kind = kind,
          .lid = pool.address.lid,
          .qpn = pool.address.qpn,
          .gid = pool.address.gid.bytes,
          .incarnation = pool.address.incarnation,
          .serial = pool.serial,
          .link = id,
          .target_qpn = to.qpn};
}

void RcConnector::Send(const Pool& pool, const Host& to, RcSignal signal) {
  if (!pool.NeedsPackets(to)) {
    signal.proof = secrets_.Prove(signal.proven(), 0);
    return engines_[pool.engine].Run([&](engine::Loop& loop) {
      loop.messenger()->transport().Signal(to, signal.bytes(), engine::TransportNow());
    });
  }
  if (!mail_ || letters_under_way_ >= kMaxLettersUnderWay) return;
  ++letters_under_way_;
  postmen_.Post([this, send = mail_->send, box = BoxOf(to.gid, to.lid, to.qpn), signal] {
    // A request is repeated, and fails in the end with the directory as its remedy.
    send(box, {reinterpret_cast<const char*>(&signal), sizeof signal}).IgnoreError();
    --letters_under_way_;
  });
}

void RcConnector::RcUnknown(uint64_t port, const Host& host, uint64_t id) {
  LaterIfRoom(port, [this, host, id](Pool& pool) {
    if (pool.Find(host, id) == nullptr) Send(pool, host, Blank(pool, host, SignalKind::kClose, id));
  });
}

void RcConnector::RcSignalled(uint64_t port, const Host& host, std::span<const std::byte> bytes) {
  const std::optional<RcSignal> signal = RcSignal::Parse(bytes);
  if (!signal || !secrets_.Verify(signal->proven(), signal->proof)) {
    ++refused_;
    return;
  }
  LaterIfRoom(port, [this, host, signal](Pool& pool) { OnSignal(pool, host, *signal); });
}

void RcConnector::OnSignal(Pool& pool, const Host& from, const RcSignal& signal) {
  if (signal.target_qpn != pool.address.qpn ||
      (signal.legs[0].used() && (signal.packet_qpn != 0) != pool.NeedsPackets(from))) {
    ++refused_;
    return;
  }
  if (signal.kind == SignalKind::kRequest) return OnRequest(pool, from, signal);
  if (signal.kind == SignalKind::kAccept) return OnAccept(pool, from, signal);
  Attempt* attempt = pool.Find(from, signal.link);
  if (attempt == nullptr) return;
  if (signal.kind == SignalKind::kWait) {
    if (attempt->phase == Attempt::Phase::kAsked && attempt->repeats < kMostRepeatsWhileWaiting) {
      attempt->since = os::Clock::now();
    }
    return;
  }
  if (signal.kind == SignalKind::kClose) return Abandon(pool, from);
  if (signal.kind == SignalKind::kFailed) {
    return Fail(pool, from, absl::UnavailableError("the other end has the reason in its log"));
  }
  Fail(pool, from,
       absl::FailedPreconditionError(
           "this port is used with RC alone and that one with UD alone; give them a kind of link "
           "in common with --link or --device"),
       true);
}

void RcConnector::OnRequest(Pool& pool, const Host& host, const RcSignal& request) {
  const auto reply = [&](SignalKind kind) {
    Send(pool, host, Blank(pool, host, kind, request.link));
  };
  if (!pool.port->info.has_rc) return reply(SignalKind::kNoRc);
  if (const Attempt* same = pool.Find(host, request.link)) {
    if (!same->theirs) return;
    return same->phase == Attempt::Phase::kOpen ? Send(pool, host, same->ours)
                                                : reply(SignalKind::kWait);
  }
  const bool replayed_from_elsewhere = std::ranges::any_of(pool.peers, [&](const auto& other) {
    return other.first != host && other.second.incarnation == request.incarnation &&
           other.second.serial >= request.serial;
  });
  if (replayed_from_elsewhere || (pool.peers.size() >= kMaxRcPeers && !pool.peers.contains(host))) {
    ++refused_;
    return;
  }
  Peer& peer = pool.peers[host];
  if (request.incarnation == peer.incarnation && request.serial <= peer.serial) {
    ++refused_;
    return reply(SignalKind::kClose);
  }
  peer.incarnation = request.incarnation;
  peer.serial = request.serial;
  // If both ask at once, the lower id wins, and the other end will see that too.
  if (const std::optional<Attempt>& own = peer.attempt;
      own && !own->theirs && own->phase != Attempt::Phase::kQueued &&
      own->phase != Attempt::Phase::kOpen && own->ours.link < request.link) {
    return;
  }
  Abandon(pool, host);
  Enqueue(pool, host, {Blank(pool, host, SignalKind::kAccept, request.link), request});
}

void RcConnector::OnAccept(Pool& pool, const Host& host, const RcSignal& answer) {
  Attempt* attempt = pool.Find(host, answer.link);
  if (attempt == nullptr) {
    ++refused_;
    return Send(pool, host, Blank(pool, host, SignalKind::kClose, answer.link));
  }
  if (attempt->phase != Attempt::Phase::kAsked) return;
  Peer& peer = pool.peers.at(host);
  peer.incarnation = answer.incarnation;
  peer.serial = answer.serial;
  Build(pool, host, std::move(attempt->draft),
        [answer](RcDraft& draft, RcSignal&) { return draft.Finish(answer); });
}

}  // namespace rdmad::resources
