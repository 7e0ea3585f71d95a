/* Messages between named peers, through the rdmad of this host. docs/c.md has an example.
 *
 * Errors.    A call that can fail returns 0 or a negative rdmad_status, and rdmad_last_error gives
 *            the cause and the remedy.
 * Time-outs. They are in nanoseconds. 0 never waits, and RDMAD_FOREVER has no limit. No call waits
 *            past its time-out, whatever the daemon does.
 * Threads.   Any number of threads may call one endpoint at once.
 * Handles.   An rdmad_endpoint* is a handle, and points at nothing. One that has been closed gives
 *            RDMAD_CLOSED, and one that was inherited through fork() gives RDMAD_FORKED. A child
 *            may open endpoints of its own.
 */
#ifndef RDMAD_RDMAD_H
#define RDMAD_RDMAD_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include "rings.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "0.2.0". */
const char* rdmad_version(void);

/* Of this thread's last failure: 0 only if the message or messages certainly did not arrive. */
int rdmad_last_maybe_delivered(void);
/* Of the same: how many messages were delivered to peers that closed and never read them. */
uint64_t rdmad_last_unread(void);

/* Peers. */

/* The fields are those of rdmad.v1.Address. */
typedef struct rdmad_address {
  uint8_t gid[16];
  uint64_t incarnation; /* Tells one holder of a name from the next. */
  uint32_t qpn;
  uint32_t qkey;
  uint32_t mtu;
  uint16_t lid;
  uint16_t pkey;
  uint8_t service_level;
  uint8_t protocol;
  uint8_t reserved[6];
} rdmad_address;

/* Give a name, an address, or both. An address with an incarnation wins, so that an answer never
 * goes to the asker's successor. */
typedef struct rdmad_peer {
  const char* name; /* A member of the endpoint's group. It may be null or empty. */
  rdmad_address address;
} rdmad_peer;

/* Opening and closing. */

typedef struct rdmad_endpoint rdmad_endpoint;
typedef struct rdmad_relay rdmad_relay;

enum {
  /* Unreliable, and at most one MTU each. Both ends must use them. */
  RDMAD_DATAGRAMS = 1,
  /* A sender hears of success only after rdmad_confirm. */
  RDMAD_CONFIRM_RECEIVES = 2,
  /* rdmad_reopen works after rdmad_shutdown too. */
  RDMAD_REOPEN_AFTER_SHUTDOWN = 4,
  /* For interpreters that run signal handlers between calls. A wait gives RDMAD_INTERRUPTED when a
   * signal comes, and every half second in case it came just before. Call again to go on. */
  RDMAD_RETURN_FOR_SIGNALS = 8,
  /* If the daemon dies, the endpoint opens again by itself, as with rdmad_reopen. Each unfinished
   * send fails once. New sends and receives wait meanwhile. */
  RDMAD_RECONNECT = 16
};

/* Fill it with rdmad_options_init, and then change what you need. A negative number is unset. */
typedef struct rdmad_options {
  uint32_t size;  /* Of this structure. */
  uint32_t flags; /* Those above. */
  /* How many sends to one peer may be unfinished, and about how many messages may wait for
   * rdmad_recv. Both are 256. */
  uint32_t send_depth;
  uint32_t receive_depth;
  uint64_t max_message_size; /* A longer message is refused. 1 GiB. */
  int64_t open_timeout_ns;   /* 30 s. */
  int64_t linger_ns;         /* How long rdmad_close waits for posted messages. 15 s. */
  int64_t spin_ns;           /* How long a wait polls before it sleeps. */
  const char* device;        /* The port to use; null for any. */
  const void* blob;          /* Up to 1,024 bytes to publish with the member. */
  size_t blob_size;
  /* The session that owns the endpoint. With none, a process's endpoints share one. */
  rdmad_session* session;

  /* Called with `context` and the reason, for each message that this endpoint refuses. It runs on
   * any thread, and must not call the endpoint. */
  void (*on_refusal)(void* context, int status, const char* reason);
  /* For bindings that reach a daemon over gRPC; see rdmad/relay.h. */
  void (*start_relay)(void* context, rdmad_relay* relay);
  void* context;

  /* As in rdmad.v1.OpenEndpointRequest and its RouteOptions. All but the first are for datagrams.
   */
  int64_t completion_vector;
  int64_t qkey;
  int64_t service_level;
  int64_t gid_index;
  int32_t global_route;
  uint32_t flow_label;
  uint32_t traffic_class;
  uint32_t hop_limit;
  uint32_t path_bits;
  uint32_t static_rate;
} rdmad_options;

/* Use it as rdmad_options_init(&options, sizeof options). */
void rdmad_options_init(rdmad_options* options, size_t size);

/* `path` is "GROUP/NAME", which joins the group; "GROUP", which reaches its members and does not
 * join; or "", for peers by address only. `run_directory` and `options` may be null. */
int rdmad_open(const char* run_directory, const char* path, const rdmad_options* options,
               rdmad_endpoint** endpoint);

/* After RDMAD_DAEMON_GONE: waits for the daemon, and takes the same name as a new incarnation.
 * Messages that had arrived and the descriptors stay. It does nothing to an endpoint that works. At
 * the time-out it gives the last obstacle, and an attempt that is under way goes on. */
int rdmad_reopen(rdmad_endpoint* endpoint, int64_t timeout_ns);

/* Stops accepting messages, waits up to the linger for posted ones, and leaves the group. It gives
 * a failure that no call has reported yet, and closes the endpoint all the same. Messages that are
 * unfinished after the linger fail with RDMAD_CLOSED.
 *
 * rdmad_recv still returns the messages that had been accepted, and then RDMAD_CLOSED. The endpoint
 * is freed once the last of them has been released. */
int rdmad_close(rdmad_endpoint* endpoint);
/* As rdmad_close, with a linger of its own. The endpoint stays until rdmad_free. */
int rdmad_shutdown(rdmad_endpoint* endpoint, int64_t linger_ns);
/* Ends it now, with all its messages. The senders of unread ones are told, as they are when the
 * process ends. Any handle is allowed. */
void rdmad_free(rdmad_endpoint* endpoint);

/* Sending. A message has 0 bytes to 1 GiB. Those to one peer arrive in order and at most once. */

/* These wait until the message is in the receiver's memory. After RDMAD_TIMED_OUT or
 * RDMAD_INTERRUPTED a message that has begun goes on, and rdmad_flush has its outcome. */
int rdmad_send_to(rdmad_endpoint* endpoint, const char* name, const void* data, size_t size,
                  int64_t timeout_ns);
int rdmad_send_peer(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
                    int64_t timeout_ns);

/* These copy the data and start to send it. An error means that it was not sent. They wait for room
 * only while this peer has send_depth messages or 64 MiB unfinished; with a time-out of 0 that is
 * RDMAD_RING_FULL. A message that still needs the daemon at the time-out is kept, and goes later.
 */
int rdmad_post_to(rdmad_endpoint* endpoint, const char* name, const void* data, size_t size,
                  int64_t timeout_ns);
int rdmad_post_peer(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
                    int64_t timeout_ns);
/* `fill` writes the whole payload, usually straight into the memory that the daemon reads. */
int rdmad_post_in_place(rdmad_endpoint* endpoint, const rdmad_peer* peer, size_t size,
                        void (*fill)(void* context, void* buffer, size_t size), void* context,
                        int64_t timeout_ns);

/* As rdmad_send_peer and rdmad_post_peer, with a tag for rdmad_recv_matching. The calls above give
 * the tag 0. Datagrams have no other. */
int rdmad_send_tagged(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t tag,
                      const void* data, size_t size, int64_t timeout_ns);
int rdmad_post_tagged(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t tag,
                      const void* data, size_t size, int64_t timeout_ns);

/* Waits for all messages and transfers that have been started, and gives the first failure that no
 * call has reported. */
int rdmad_flush(rdmad_endpoint* endpoint, int64_t timeout_ns);

/* Gives up on the unfinished messages to one peer, and frees what they hold. No later call reports
 * them. It does not wait. `count` may be null, and otherwise gets their number. */
int rdmad_abandon(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t* count);

/* Where messages to that name go. The MTU is the smaller of the two ends'. */
int rdmad_resolve(rdmad_endpoint* endpoint, const char* name, rdmad_address* address,
                  int64_t timeout_ns);

/* Memory that is sent and received with no copy. */

typedef struct rdmad_buffer {
  void* data; /* It starts as zeros. */
  size_t size;
  void* owner; /* The library's. */
} rdmad_buffer;

/* A send or post of any part of the buffer on this endpoint may read it in place. So leave that
 * part unchanged until the message has its outcome. After rdmad_reopen, and on a remote endpoint,
 * it is ordinary memory, which is copied. */
int rdmad_allocate(rdmad_endpoint* endpoint, size_t size, rdmad_buffer* buffer, int64_t timeout_ns);
/* The same with all of your own memfd, which keeps its contents. It must have F_SEAL_SHRINK, and no
 * seal against writing. The buffer is a new mapping of it, and the descriptor stays yours. */
int rdmad_adopt(rdmad_endpoint* endpoint, int memfd, rdmad_buffer* buffer, int64_t timeout_ns);
/* At any time, also after the endpoint has gone. The memory stays for the messages, transfers and
 * grants that still use it. */
void rdmad_buffer_free(rdmad_buffer* buffer);

/* Receiving. */

/* All that it points to is valid until it is released. */
typedef struct rdmad_message {
  const void* data;
  size_t size;
  const char* peer_name; /* Empty if the sender is no member of the group. */
  rdmad_peer peer;       /* To answer it. */
  uint64_t token;        /* The library's. */
  uint64_t tag;
  uint64_t call; /* For rdmad_reply; 0 unless its sender waits for one. */
  uint64_t reserved[2];
} rdmad_message;

/* What arrived before a failure is returned first. */
int rdmad_recv(rdmad_endpoint* endpoint, rdmad_message* message, int64_t timeout_ns);
/* Also puts the payload into `buffer`. A message that does not fit stays, and gives RDMAD_TOO_LONG
 * with its size in `message`.
 *
 * In memory from rdmad_allocate, a large message can land with no copy, and `message` then points
 * there. Any of the `capacity` bytes may change, also if the call fails, but none after it returns.
 * For that it can pass its time-out while the daemon is frozen in mid-message. */
int rdmad_recv_into(rdmad_endpoint* endpoint, void* buffer, size_t capacity, rdmad_message* message,
                    int64_t timeout_ns);
/* As those two, for the oldest message from that peer and with that tag. Each may be null, for any.
 * The others keep their order. Once 64 MiB and one message more have been passed over, their
 * senders are held back, and so is all that comes behind them. */
int rdmad_recv_matching(rdmad_endpoint* endpoint, const rdmad_peer* peer, const uint64_t* tag,
                        rdmad_message* message, int64_t timeout_ns);
int rdmad_recv_matching_into(rdmad_endpoint* endpoint, const rdmad_peer* peer, const uint64_t* tag,
                             void* buffer, size_t capacity, rdmad_message* message,
                             int64_t timeout_ns);
/* Release each message once, in any order. Until then it takes up room that senders wait for. */
int rdmad_message_release(rdmad_endpoint* endpoint, rdmad_message* message);
/* For a message above 4 KiB that you may hold for long: senders no longer wait for its room. */
int rdmad_message_keep(rdmad_endpoint* endpoint, const rdmad_message* message);
/* In place of releasing it: it waits for rdmad_recv again, in its old place. */
int rdmad_message_put_back(rdmad_endpoint* endpoint, rdmad_message* message);

/* With RDMAD_CONFIRM_RECEIVES: lets the senders of all that has been received hear of success, up
 * to the first message that has been passed over. */
int rdmad_confirm(rdmad_endpoint* endpoint, int64_t timeout_ns);

/* Calls. A request is a message with a `call`, which the other end receives as usual. */

/* Sends a request and waits for its answer, which you release like any message. After a failure a
 * late answer is dropped. It also fails, within about two seconds, if the peer's program ends. */
int rdmad_call(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
               rdmad_message* answer, int64_t timeout_ns);
/* The same in steps, for many calls from one thread. After an error from the start, the request has
 * not been sent. Awaiting ends the call, unless it gives RDMAD_TIMED_OUT or RDMAD_INTERRUPTED. */
int rdmad_call_start(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data,
                     size_t size, uint64_t* call, int64_t timeout_ns);
int rdmad_call_await(rdmad_endpoint* endpoint, uint64_t call, rdmad_message* answer,
                     int64_t timeout_ns);
/* Ends a call that is still there. Its answer is dropped. */
int rdmad_call_forget(rdmad_endpoint* endpoint, uint64_t call);
/* Give a request's `peer` and `call`. It waits only for room, as a post does, but no flush reports
 * its outcome: a caller that has gone is no error. */
int rdmad_reply(rdmad_endpoint* endpoint, const rdmad_peer* caller, uint64_t call, const void* data,
                size_t size, int64_t timeout_ns);

/* One-sided transfers, between local message endpoints. docs/transfers.md explains them. */

enum { RDMAD_READ = 1, RDMAD_WRITE = 2 };

/* Whoever has these bytes can use the grant, unless it is for one peer. */
typedef struct rdmad_token {
  uint8_t bytes[40];
} rdmad_token;

/* Lets peers read or write some memory of one rdmad_buffer, until it is revoked, its lifetime is
 * over or the endpoint closes. `peer` may be null, and the lifetime RDMAD_FOREVER. */
int rdmad_share(rdmad_endpoint* endpoint, void* data, size_t size, uint32_t access,
                const rdmad_peer* peer, int64_t lifetime_ns, rdmad_token* token,
                int64_t timeout_ns);
/* Once it has returned 0, no byte is read or written through that grant, and a transfer that it cut
 * short fails. It never waits for a peer. It may be called again, and after the grant has ended. */
int rdmad_revoke(rdmad_endpoint* endpoint, const rdmad_token* token, int64_t timeout_ns);

typedef struct rdmad_range {
  uint64_t local_offset;  /* In the request's memory. */
  uint64_t remote_offset; /* In the grant. */
  uint64_t length;
} rdmad_range;

/* Only `memory` must outlast the call that starts the transfer. */
typedef struct rdmad_transfer_request {
  const rdmad_peer* peer;
  const void* token;
  size_t token_size;
  /* Within one rdmad_buffer it is not copied, and you may free that. Any other memory is copied
   * while the transfer runs, and must stay until it has ended. */
  void* memory;
  size_t memory_size;
  const rdmad_range* ranges; /* Up to 65,536. They move in any order. */
  size_t range_count;
  /* Unless it is null, the peer gets these bytes, up to 64 KiB, as a message after the data. */
  const void* notice;
  size_t notice_size;
  uint64_t notice_tag;
} rdmad_transfer_request;

/* These start a transfer, and never wait. After an error nothing has moved. */
int rdmad_read(rdmad_endpoint* endpoint, const rdmad_transfer_request* request, uint64_t* transfer);
int rdmad_write(rdmad_endpoint* endpoint, const rdmad_transfer_request* request,
                uint64_t* transfer);
/* Gives the outcome and ends the handle, unless it gives RDMAD_TIMED_OUT or RDMAD_INTERRUPTED. A
 * time-out of 0 polls. Success means that all the data, and then the notice, have arrived. After
 * any outcome the local memory is yours again. */
int rdmad_transfer_await(rdmad_endpoint* endpoint, uint64_t transfer, int64_t timeout_ns);
/* It does not wait. The outcome comes soon, and is RDMAD_CANCELLED unless it had one already. */
int rdmad_transfer_cancel(rdmad_endpoint* endpoint, uint64_t transfer);
/* Ends a handle that is still there. The transfer goes on, and rdmad_flush has its outcome. */
int rdmad_transfer_forget(rdmad_endpoint* endpoint, uint64_t transfer);

/* Waiting elsewhere. */

/* A descriptor for poll() and the like, which is readable while rdmad_recv would not wait; or a
 * negative status. It stays the same until the endpoint is freed. Never read or close it. */
int rdmad_descriptor(rdmad_endpoint* endpoint);

/* Ends one present wait, or the next, with RDMAD_INTERRUPTED. Safe from a signal handler. */
void rdmad_endpoint_interrupt(rdmad_endpoint* endpoint);

typedef struct rdmad_info {
  rdmad_address address; /* It changes with rdmad_reopen. */
  /* Of the sends since rdmad_open. One that a post refused is in none of them. */
  uint64_t posted;
  uint64_t succeeded;
  uint64_t succeeded_bytes;
  uint64_t failed;
  uint64_t maybe_delivered; /* Of those that failed. */
  uint64_t first_failed;    /* Counted from 1 in the order of posting; 0 if none has. */
  uint64_t arriving_bytes;  /* Of the large messages that have begun to arrive. */
  uint64_t reserved[8];
} rdmad_info;

int rdmad_endpoint_info(rdmad_endpoint* endpoint, rdmad_info* info);

/* For bindings and event loops: the steps of the calls above. */

/* The caller will come back, so a message that needs the daemon is not kept: RDMAD_TIMED_OUT. */
#define RDMAD_WILL_RETRY 1U

/* As rdmad_post_peer. With a `ticket`, the outcome is kept for rdmad_await and not for
 * rdmad_flush. */
int rdmad_submit(rdmad_endpoint* endpoint, const rdmad_peer* peer, const void* data, size_t size,
                 uint64_t* ticket, uint32_t flags, int64_t timeout_ns);
int rdmad_submit_tagged(rdmad_endpoint* endpoint, const rdmad_peer* peer, uint64_t tag,
                        const void* data, size_t size, uint64_t* ticket, uint32_t flags,
                        int64_t timeout_ns);
/* Gives the outcome and ends the ticket, unless it gives RDMAD_TIMED_OUT or RDMAD_INTERRUPTED. */
int rdmad_await(rdmad_endpoint* endpoint, uint64_t ticket, int64_t timeout_ns);
/* Ends a ticket that is still there, and leaves the outcome to rdmad_flush. */
int rdmad_forget(rdmad_endpoint* endpoint, uint64_t ticket);
/* As rdmad_flush, but it waits only for the first `posted` messages of rdmad_info. */
int rdmad_flush_first(rdmad_endpoint* endpoint, uint64_t posted, int64_t timeout_ns);

/* As rdmad_transfer_await, but the handle stays, so any number of threads can get the outcome. A
 * forgotten transfer gives RDMAD_TIMED_OUT until it has ended, and then RDMAD_INVALID_ARGUMENT. */
int rdmad_transfer_peek(rdmad_endpoint* endpoint, uint64_t transfer, int64_t timeout_ns);
/* Lists up to `capacity` calls for which rdmad_call_await would not wait, and returns how many it
 * has listed. It spares an event loop from trying every call in flight. It does not wait. */
int rdmad_calls_ready(rdmad_endpoint* endpoint, uint64_t* calls, size_t capacity);

/* rdmad_recv and rdmad_message_release in one quicker step. `copy` may run under the library's
 * lock, so it must only copy the message: it must not wait, or call this library. */
int rdmad_recv_with(rdmad_endpoint* endpoint,
                    void (*copy)(void* context, const rdmad_message* message), void* context,
                    int64_t timeout_ns);

/* As rdmad_descriptor, but readable when any call that has timed out may now succeed. Each time,
 * call rdmad_rearm and then try those calls again. */
int rdmad_event_descriptor(rdmad_endpoint* endpoint);
int rdmad_rearm(rdmad_endpoint* endpoint);

/* Copies the serialized rdmad.v1.Endpoint if it fits, and returns its size. */
int rdmad_endpoint_description(rdmad_endpoint* endpoint, void* buffer, size_t capacity);
/* A new handle of the session that owns it now, for rdmad_session_free. */
int rdmad_endpoint_session(rdmad_endpoint* endpoint, rdmad_session** session);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
