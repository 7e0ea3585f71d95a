/* The shared-memory rings of a local rdmad, for C and for any language that can call C.
 *
 * Most programs want rdmad/rdmad.h instead. These calls leave buffers and requests to the caller.
 * Open a session here, send its token with the gRPC calls that make an endpoint and find peers, and
 * then map what they made. docs/c.md has an example.
 *
 * Errors.   A call that can fail returns a negative rdmad_status, and has then done nothing.
 * Threads.  A session is safe from any thread. Rings take one thread at a time, apart from the
 *           calls that say otherwise.
 * Closing.  After *_close every call gives RDMAD_CLOSED. Only *_free ends a pointer's life.
 * fork().   In the child every call on what it inherited gives RDMAD_FORKED, and freeing it does
 *           not disturb the parent.
 * ABI.      Within one SONAME no function, constant or layout changes, whatever the daemon's ring
 *           version. Set reserved fields to zero.
 */
#ifndef RDMAD_RINGS_H
#define RDMAD_RINGS_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rdmad_status {
  RDMAD_OK = 0,
  RDMAD_TIMED_OUT = -1,
  RDMAD_INTERRUPTED = -2,
  RDMAD_NOT_RUNNING = -3,
  RDMAD_PERMISSION_DENIED = -4,
  RDMAD_VERSION_MISMATCH = -5, /* The daemon has another ring version than this library. */
  RDMAD_DAEMON_GONE = -6,      /* It has stopped, or an operator has deleted the endpoint. */
  RDMAD_CLOSED = -7,
  RDMAD_FORKED = -8,
  RDMAD_RING_FULL = -9,
  RDMAD_RINGS_FAILED = -10, /* For good: open another endpoint. */
  RDMAD_INVALID_ARGUMENT = -11,
  RDMAD_NOT_FOUND = -12,
  RDMAD_NO_RESOURCES = -13, /* This process or the daemon has reached a limit. */

  /* Only the calls of rdmad/rdmad.h give the rest. */
  RDMAD_NAME_TAKEN = -14,
  RDMAD_UNAVAILABLE = -15, /* Something is away, such as the directory. */
  RDMAD_FAILED_PRECONDITION = -16,
  RDMAD_TOO_LONG = -17,     /* Above 1 GiB, the MTU, or the buffer. */
  RDMAD_UNKNOWN_PEER = -18, /* The group has no such member. */
  RDMAD_PEER_CLOSED = -19,
  RDMAD_PEER_RESTARTED = -20,
  RDMAD_PEER_UNREACHABLE = -21,
  RDMAD_REFUSED = -22,        /* The receiver takes no message of that size. */
  RDMAD_PEER_NO_MEMORY = -23, /* The receiver could not get the memory for it. */
  RDMAD_ABANDONED = -24,      /* By rdmad_abandon. */
  RDMAD_DEVICE_ERROR = -25,
  RDMAD_FLUSHED = -26, /* A device error has reset the queue. Send it again. */

  /* Of grants and transfers. A grant for another peer gives RDMAD_PERMISSION_DENIED. */
  RDMAD_BAD_TOKEN = -27,   /* It is damaged, or was never one. */
  RDMAD_STALE_TOKEN = -28, /* It is from an earlier start of that peer, or from another. */
  RDMAD_EXPIRED = -29,
  RDMAD_REVOKED = -30,
  RDMAD_OUT_OF_RANGE = -31,  /* Of the grant or of the local memory. */
  RDMAD_ACCESS_DENIED = -32, /* The grant is only for reading, or only for writing. */
  RDMAD_CANCELLED = -33      /* By rdmad_transfer_cancel. */
} rdmad_status;

/* The cause and the remedy of this thread's last failure. It lasts until the next one. */
const char* rdmad_last_error(void);

/* Sessions. */

typedef struct rdmad_session rdmad_session;

/* Where rdmactl would look: $RDMAD_RUN_DIR, else this user's own daemon, else /run/rdmad. The text
 * lasts until this thread calls it again. */
const char* rdmad_default_run_directory(void);

/* In these two, a null or empty `run_directory` means the default. */
/* RDMAD_OK if a daemon runs there that this user may use. It opens no session. */
int rdmad_daemon_check(const char* run_directory);
int rdmad_session_open(const char* run_directory, rdmad_session** session);
/* Send it with every gRPC call, as the metadata "rdmad-session". */
const char* rdmad_session_token(const rdmad_session* session);
/* RDMAD_OK while the session lives. It does not wait. */
int rdmad_session_check(const rdmad_session* session);
/* poll() reports POLLHUP on it once the session has ended. Never read or close it. */
int rdmad_session_descriptor(const rdmad_session* session);
/* The daemon then deletes the session's objects, and its members leave. */
void rdmad_session_close(rdmad_session* session);
/* Closes it too, once no endpoint of rdmad/rdmad.h uses it. Rings and regions may outlive it. Null
 * is allowed. */
void rdmad_session_free(rdmad_session* session);

/* Memory. */

/* `region` is the handle of a MemoryRegion. The memory stays until it is unmapped, whatever happens
 * to the daemon, and does not count against this process's memlock limit. */
int rdmad_region_map(rdmad_session* session, uint64_t region, void** memory, size_t* size);
void rdmad_region_unmap(void* memory, size_t size);

/* Requests and completions. docs/rings.md gives their rules. */

enum {
  RDMAD_OP_SEND = 1,
  RDMAD_OP_RECEIVE = 2,
  RDMAD_OP_CONFIRM = 3 /* As a send: confirms the oldest `length` received messages. */
};

enum {
  /* Of a send. Without RDMAD_SIGNALLED a success gives no completion, and only a later completion
   * frees its entry of the ring. */
  RDMAD_SIGNALLED = 1,
  RDMAD_HAS_IMMEDIATE = 2, /* Also of a completion. */
  /* Of a receive, for messages. */
  RDMAD_ANNOUNCE = 1, /* A message that does not fit is announced, and not refused. */
  RDMAD_CLAIM = 2,    /* For the oldest announced message. */
  /* Of a completion, for messages. */
  RDMAD_ANNOUNCEMENT = 4,    /* A message of `length` bytes waits for a claim. */
  RDMAD_MAYBE_DELIVERED = 8, /* Without it, a failed message was not delivered. */
  RDMAD_STRANGER = 16        /* The sender has no peer id; `peer` is its incarnation. */
};

typedef enum rdmad_cause {
  RDMAD_CAUSE_NONE = 0,
  RDMAD_CAUSE_DEVICE = 1, /* `detail` is the device's own code. */
  RDMAD_CAUSE_FLUSHED = 2,
  RDMAD_CAUSE_UNKNOWN_PEER = 3,
  RDMAD_CAUSE_UNREACHABLE = 4,    /* The vector's entry says why. */
  RDMAD_CAUSE_TOO_LONG = 5,       /* `detail` is the limit. */
  RDMAD_CAUSE_UNKNOWN_REGION = 6, /* Deleted, or another endpoint's. */
  RDMAD_CAUSE_OUT_OF_BOUNDS = 7,
  RDMAD_CAUSE_BUFFER_TOO_SMALL = 8, /* `detail` is the MTU. */
  RDMAD_CAUSE_WRONG_SERVICE = 9,    /* One end has messages, and the other datagrams. */
  RDMAD_CAUSE_REFUSED = 10,         /* `detail` is the size of the receiver's buffer. */
  RDMAD_CAUSE_PEER_CLOSED = 11,
  RDMAD_CAUSE_TIMED_OUT = 12, /* After `detail` milliseconds. */
  RDMAD_CAUSE_OVERLOADED = 13,
  RDMAD_CAUSE_CANCELLED = 14,
  RDMAD_CAUSE_DAEMON_PAUSED = 15
} rdmad_cause;

typedef struct rdmad_send {
  uint64_t user_data; /* Comes back in the completion. */
  uint64_t region;
  uint64_t offset;
  uint64_t peer; /* The peer_id of an entry of the endpoint's vector. */
  uint32_t length;
  uint32_t immediate;
  uint8_t opcode;
  uint8_t flags;
  uint8_t reserved[22];
} rdmad_send;

typedef struct rdmad_receive {
  uint64_t user_data;
  uint64_t region;
  uint64_t offset;
  uint32_t length;
  uint8_t flags;
  uint8_t reserved[3];
} rdmad_receive;

typedef struct rdmad_completion {
  uint64_t user_data;
  uint64_t peer;
  uint8_t source_gid[16]; /* The source fields are for successful receives. */
  uint32_t source_qpn;
  uint32_t length;
  uint32_t immediate;
  uint32_t detail;
  uint32_t reserved[2];
  uint16_t source_lid;
  uint8_t service_level;
  uint8_t opcode;
  uint8_t status; /* An ibv_wc_status; 0 is success. */
  uint8_t cause;  /* An rdmad_cause. */
  uint8_t flags;
  uint8_t reserved_last;
} rdmad_completion;

/* RDMAD_OK for a request that succeeded, and otherwise its failure. `of_messages` is not 0 if the
 * endpoint carries messages. `problem` may be null, or the vector's word on an unreachable peer. */
int rdmad_completion_explain(const rdmad_completion* completion, int of_messages,
                             const char* problem);

/* Rings. */

typedef struct rdmad_rings rdmad_rings;

#define RDMAD_DEFAULT_SPIN_NS INT64_C(200000)
#define RDMAD_FOREVER INT64_C(-1)

/* The handles are those of an Endpoint's queue_pair and completion_queue, which have one client at
 * a time; the next goes on where the last stopped. A wait polls for `spin_ns`, which may be
 * RDMAD_FOREVER, before it sleeps. */
int rdmad_rings_open(rdmad_session* session, uint64_t queue_pair, uint64_t completion_queue,
                     int64_t spin_ns, rdmad_rings** rings);
/* Ends a wait in progress; safe from any thread. Endpoints.CloseEndpoint deletes the objects. */
void rdmad_rings_close(rdmad_rings* rings);
/* No call may be in progress. Null is allowed. */
void rdmad_rings_free(rdmad_rings* rings);

uint32_t rdmad_send_depth(const rdmad_rings* rings);
uint32_t rdmad_receive_depth(const rdmad_rings* rings);
/* How many could be posted now. */
uint32_t rdmad_send_room(const rdmad_rings* rings);
uint32_t rdmad_receive_room(const rdmad_rings* rings);

/* Leaves the doorbells to a later call. */
#define RDMAD_MORE 1U

/* These post all the entries, or with RDMAD_RING_FULL none, and ring the doorbells for all that has
 * been posted; `count` may be 0. They never wait or allocate. An unknown opcode or flag is refused
 * here; all else that is wrong with an entry comes as its completion. */
int rdmad_post_sends(rdmad_rings* rings, const rdmad_send* sends, size_t count, uint32_t flags);
int rdmad_post_receives(rdmad_rings* rings, const rdmad_receive* receives, size_t count,
                        uint32_t flags);

/* Takes up to `capacity` completions, and returns how many. It never waits, and so cannot tell that
 * the daemon has gone. */
int rdmad_poll(rdmad_rings* rings, rdmad_completion* completions, size_t capacity);
/* 1 if rdmad_poll would return something, else 0. */
int rdmad_ready(rdmad_rings* rings);

/* As rdmad_poll, but first waits for a completion: for `timeout_ns`, or RDMAD_FOREVER. With a
 * `capacity` of 0 it only waits. Signals do not end it. What completed before a failure is still
 * returned first. */
int rdmad_wait(rdmad_rings* rings, rdmad_completion* completions, size_t capacity,
               int64_t timeout_ns);

/* For an event loop: once rdmad_wait has given RDMAD_TIMED_OUT, which a time-out of 0 does at once,
 * this becomes readable when there is reason to call it again. Never read or close it. */
int rdmad_rings_descriptor(const rdmad_rings* rings);

/* Ends the present wait, or the next one that finds no completion, with RDMAD_INTERRUPTED. Safe
 * from any thread and from a signal handler. */
void rdmad_interrupt(rdmad_rings* rings);

/* RDMAD_OK unless the rings are closed, inherited, deleted or have failed. It makes no system call.
 */
int rdmad_rings_check(const rdmad_rings* rings);
/* The number behind RDMAD_RINGS_FAILED, as in docs/rings.md; 0 if there is none. */
uint32_t rdmad_rings_failure(const rdmad_rings* rings);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
