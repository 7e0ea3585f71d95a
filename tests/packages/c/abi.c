/* The ABI of librdmad_c.so.1. This compiles only while the header agrees with it.
 * Add what the library gains. To change or remove a line, raise the SONAME. */
#include <rdmad/rings.h>

#define PIN(condition) extern char pinned[(condition) ? 1 : -1]
#define FIELD(type, name, offset, size) \
  PIN(offsetof(type, name) == (offset) && sizeof(((type*)0)->name) == (size))

PIN(RDMAD_OK == 0);
PIN(RDMAD_TIMED_OUT == -1);
PIN(RDMAD_INTERRUPTED == -2);
PIN(RDMAD_NOT_RUNNING == -3);
PIN(RDMAD_PERMISSION_DENIED == -4);
PIN(RDMAD_VERSION_MISMATCH == -5);
PIN(RDMAD_DAEMON_GONE == -6);
PIN(RDMAD_CLOSED == -7);
PIN(RDMAD_FORKED == -8);
PIN(RDMAD_RING_FULL == -9);
PIN(RDMAD_RINGS_FAILED == -10);
PIN(RDMAD_INVALID_ARGUMENT == -11);
PIN(RDMAD_NOT_FOUND == -12);
PIN(RDMAD_NO_RESOURCES == -13);
PIN(RDMAD_OP_SEND == 1);
PIN(RDMAD_OP_RECEIVE == 2);
PIN(RDMAD_OP_CONFIRM == 3);
PIN(RDMAD_SIGNALLED == 1);
PIN(RDMAD_HAS_IMMEDIATE == 2);
PIN(RDMAD_ANNOUNCE == 1);
PIN(RDMAD_CLAIM == 2);
PIN(RDMAD_ANNOUNCEMENT == 4);
PIN(RDMAD_MAYBE_DELIVERED == 8);
PIN(RDMAD_STRANGER == 16);
PIN(RDMAD_CAUSE_NONE == 0);
PIN(RDMAD_CAUSE_DEVICE == 1);
PIN(RDMAD_CAUSE_FLUSHED == 2);
PIN(RDMAD_CAUSE_UNKNOWN_PEER == 3);
PIN(RDMAD_CAUSE_UNREACHABLE == 4);
PIN(RDMAD_CAUSE_TOO_LONG == 5);
PIN(RDMAD_CAUSE_UNKNOWN_REGION == 6);
PIN(RDMAD_CAUSE_OUT_OF_BOUNDS == 7);
PIN(RDMAD_CAUSE_BUFFER_TOO_SMALL == 8);
PIN(RDMAD_CAUSE_WRONG_SERVICE == 9);
PIN(RDMAD_CAUSE_REFUSED == 10);
PIN(RDMAD_CAUSE_PEER_CLOSED == 11);
PIN(RDMAD_CAUSE_TIMED_OUT == 12);
PIN(RDMAD_CAUSE_OVERLOADED == 13);
PIN(RDMAD_DEFAULT_SPIN_NS == 200000);
PIN(RDMAD_FOREVER == -1);
PIN(RDMAD_MORE == 1);

FIELD(rdmad_send, user_data, 0, 8);
FIELD(rdmad_send, region, 8, 8);
FIELD(rdmad_send, offset, 16, 8);
FIELD(rdmad_send, peer, 24, 8);
FIELD(rdmad_send, length, 32, 4);
FIELD(rdmad_send, immediate, 36, 4);
FIELD(rdmad_send, opcode, 40, 1);
FIELD(rdmad_send, flags, 41, 1);
FIELD(rdmad_send, reserved, 42, 22);
PIN(sizeof(rdmad_send) == 64);

FIELD(rdmad_receive, user_data, 0, 8);
FIELD(rdmad_receive, region, 8, 8);
FIELD(rdmad_receive, offset, 16, 8);
FIELD(rdmad_receive, length, 24, 4);
FIELD(rdmad_receive, flags, 28, 1);
FIELD(rdmad_receive, reserved, 29, 3);
PIN(sizeof(rdmad_receive) == 32);

FIELD(rdmad_completion, user_data, 0, 8);
FIELD(rdmad_completion, peer, 8, 8);
FIELD(rdmad_completion, source_gid, 16, 16);
FIELD(rdmad_completion, source_qpn, 32, 4);
FIELD(rdmad_completion, length, 36, 4);
FIELD(rdmad_completion, immediate, 40, 4);
FIELD(rdmad_completion, detail, 44, 4);
FIELD(rdmad_completion, reserved, 48, 8);
FIELD(rdmad_completion, source_lid, 56, 2);
FIELD(rdmad_completion, service_level, 58, 1);
FIELD(rdmad_completion, opcode, 59, 1);
FIELD(rdmad_completion, status, 60, 1);
FIELD(rdmad_completion, cause, 61, 1);
FIELD(rdmad_completion, flags, 62, 1);
FIELD(rdmad_completion, reserved_last, 63, 1);
PIN(sizeof(rdmad_completion) == 64);

const char* rdmad_last_error(void);
const char* rdmad_default_run_directory(void);
int rdmad_daemon_check(const char*);
int rdmad_session_open(const char*, rdmad_session**);
const char* rdmad_session_token(const rdmad_session*);
int rdmad_session_check(const rdmad_session*);
int rdmad_session_descriptor(const rdmad_session*);
void rdmad_session_close(rdmad_session*);
void rdmad_session_free(rdmad_session*);
int rdmad_region_map(rdmad_session*, uint64_t, void**, size_t*);
void rdmad_region_unmap(void*, size_t);
int rdmad_rings_open(rdmad_session*, uint64_t, uint64_t, int64_t, rdmad_rings**);
void rdmad_rings_close(rdmad_rings*);
void rdmad_rings_free(rdmad_rings*);
uint32_t rdmad_send_depth(const rdmad_rings*);
uint32_t rdmad_receive_depth(const rdmad_rings*);
uint32_t rdmad_send_room(const rdmad_rings*);
uint32_t rdmad_receive_room(const rdmad_rings*);
int rdmad_post_sends(rdmad_rings*, const rdmad_send*, size_t, uint32_t);
int rdmad_post_receives(rdmad_rings*, const rdmad_receive*, size_t, uint32_t);
int rdmad_poll(rdmad_rings*, rdmad_completion*, size_t);
int rdmad_ready(rdmad_rings*);
int rdmad_wait(rdmad_rings*, rdmad_completion*, size_t, int64_t);
int rdmad_rings_descriptor(const rdmad_rings*);
void rdmad_interrupt(rdmad_rings*);
int rdmad_rings_check(const rdmad_rings*);
uint32_t rdmad_rings_failure(const rdmad_rings*);
