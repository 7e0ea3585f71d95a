/* For bindings: an endpoint of a daemon on another host.
 *
 * This library speaks no gRPC, so the binding carries items between it and one call of
 * Messages.Exchange. All else is as with a local endpoint. Set rdmad_options.start_relay: it is
 * called on the library's thread for each attempt to open, and must neither wait nor call the
 * library. Then, for that relay:
 *
 *   - one thread writes the `open` request, and then each item of rdmad_relay_next;
 *   - another gives each response to rdmad_relay_deliver, and at last calls rdmad_relay_end;
 *   - call rdmad_relay_free once both have finished.
 */
#ifndef RDMAD_RELAY_H
#define RDMAD_RELAY_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include "rdmad.h"

#ifdef __cplusplus
extern "C" {
#endif

/* They are named as in messages.proto. Each comment lists the fields that count. */
typedef enum rdmad_relay_kind {
  /* Both ways. */
  /* peer, number (the whole size), data, status (the Piece's kind), version (its tag) */
  RDMAD_RELAY_FIRST_PIECE = 1,
  RDMAD_RELAY_PIECE = 2, /* data */
  /* Requests. Each also has `unread`. */
  RDMAD_RELAY_CREDIT = 3,  /* number */
  RDMAD_RELAY_CONFIRM = 4, /* number */
  RDMAD_RELAY_FIND = 5,    /* peer.name */
  RDMAD_RELAY_ABANDON = 6, /* peer */
  RDMAD_RELAY_STOP_RECEIVING = 7,
  RDMAD_RELAY_LEAVE = 8,
  /* Responses. */
  RDMAD_RELAY_OPENED = 9, /* peer.address, number (the send credit), data (the Endpoint), version */
  RDMAD_RELAY_OUTCOME = 10, /* number, status, data (its message), maybe_delivered */
  RDMAD_RELAY_FOUND = 11,   /* peer, status, data (its message) */
  RDMAD_RELAY_UNREAD = 12,  /* peer, number */
  RDMAD_RELAY_LEFT = 13
} rdmad_relay_kind;

typedef struct rdmad_relay_item {
  int32_t kind;
  int32_t status; /* The response's `reason`. */
  uint32_t maybe_delivered;
  uint32_t unread;
  uint64_t version;
  uint64_t number;
  rdmad_peer peer;
  const void* data;
  size_t size;
} rdmad_relay_item;

/* Waits for a request, which lasts until the next call. RDMAD_CLOSED: close the request stream. */
int rdmad_relay_next(rdmad_relay* relay, rdmad_relay_item* request);
/* It waits while too much is unread. */
int rdmad_relay_deliver(rdmad_relay* relay, const rdmad_relay_item* response);
/* The call is over, or could not start. `code` is its gRPC status code. */
void rdmad_relay_end(rdmad_relay* relay, int code, const char* message);
void rdmad_relay_free(rdmad_relay* relay);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
