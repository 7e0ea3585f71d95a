// The C structures are the rings' own entries today, so a copy converts them. If a ring version
// changes one of these, the library must convert field by field instead.
#pragma once

#include <cstddef>

#include "common/rings/entries.h"
#include "rdmad/rings.h"

namespace rdmad::c {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RDMAD_SAME(c_type, type, field)                                    \
  static_assert(sizeof(c_type) == sizeof(rings::type) &&                   \
                offsetof(c_type, field) == offsetof(rings::type, field) && \
                sizeof(c_type::field) == sizeof(rings::type::field))
// NOLINTEND(bugprone-macro-parentheses)
RDMAD_SAME(rdmad_send, SendEntry, user_data);
RDMAD_SAME(rdmad_send, SendEntry, region);
RDMAD_SAME(rdmad_send, SendEntry, offset);
RDMAD_SAME(rdmad_send, SendEntry, peer);
RDMAD_SAME(rdmad_send, SendEntry, length);
RDMAD_SAME(rdmad_send, SendEntry, immediate);
RDMAD_SAME(rdmad_send, SendEntry, opcode);
RDMAD_SAME(rdmad_send, SendEntry, flags);
RDMAD_SAME(rdmad_receive, ReceiveEntry, user_data);
RDMAD_SAME(rdmad_receive, ReceiveEntry, region);
RDMAD_SAME(rdmad_receive, ReceiveEntry, offset);
RDMAD_SAME(rdmad_receive, ReceiveEntry, length);
RDMAD_SAME(rdmad_receive, ReceiveEntry, flags);
RDMAD_SAME(rdmad_completion, Completion, user_data);
RDMAD_SAME(rdmad_completion, Completion, peer);
RDMAD_SAME(rdmad_completion, Completion, source_gid);
RDMAD_SAME(rdmad_completion, Completion, source_qpn);
RDMAD_SAME(rdmad_completion, Completion, length);
RDMAD_SAME(rdmad_completion, Completion, immediate);
RDMAD_SAME(rdmad_completion, Completion, detail);
RDMAD_SAME(rdmad_completion, Completion, source_lid);
RDMAD_SAME(rdmad_completion, Completion, service_level);
RDMAD_SAME(rdmad_completion, Completion, opcode);
RDMAD_SAME(rdmad_completion, Completion, status);
RDMAD_SAME(rdmad_completion, Completion, cause);
RDMAD_SAME(rdmad_completion, Completion, flags);
#undef RDMAD_SAME

static_assert(RDMAD_OP_SEND == static_cast<int>(rings::Opcode::kSend) &&
              RDMAD_OP_RECEIVE == static_cast<int>(rings::Opcode::kReceive) &&
              RDMAD_OP_CONFIRM == static_cast<int>(rings::Opcode::kConfirm));
static_assert(RDMAD_SIGNALLED == rings::kSignalled && RDMAD_HAS_IMMEDIATE == rings::kHasImmediate &&
              RDMAD_ANNOUNCE == rings::kAnnounce && RDMAD_CLAIM == rings::kClaim &&
              RDMAD_ANNOUNCEMENT == rings::kAnnouncement &&
              RDMAD_MAYBE_DELIVERED == rings::kMaybeDelivered &&
              RDMAD_STRANGER == rings::kStranger);
static_assert(RDMAD_CAUSE_DAEMON_PAUSED == static_cast<int>(rings::Cause::kDaemonPaused));
static_assert(RDMAD_CAUSE_OVERLOADED == static_cast<int>(rings::Cause::kOverloaded));

}  // namespace rdmad::c
