/* Sends one message and prints the answer. It prints its session's token, and reads the handles
 * from whoever makes the gRPC calls: OpenEndpoint, and LookupAddresses for the peer. */
#include <inttypes.h>
#include <rdmad/rings.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int result) {
  if (result >= 0) return;
  fprintf(stderr, "%s\n", rdmad_last_error());
  exit(1);
}

static void ask(rdmad_session* session, uint64_t region, uint64_t queue_pair,
                uint64_t completion_queue, uint64_t peer) {
  void* memory;
  size_t size;
  rdmad_rings* rings;
  check(rdmad_region_map(session, region, &memory, &size));
  check(rdmad_rings_open(session, queue_pair, completion_queue, RDMAD_DEFAULT_SPIN_NS, &rings));

  const rdmad_receive receive = {.region = region, .offset = 4096, .length = 4096};
  check(rdmad_post_receives(rings, &receive, 1, RDMAD_MORE));
  memcpy(memory, "hello", 5);
  const rdmad_send send = {.region = region,
                           .peer = peer,
                           .length = 5,
                           .opcode = RDMAD_OP_SEND,
                           .flags = RDMAD_SIGNALLED};
  check(rdmad_post_sends(rings, &send, 1, 0));

  for (int outstanding = 2; outstanding > 0; --outstanding) {
    rdmad_completion done;
    check(rdmad_wait(rings, &done, 1, INT64_C(30000000000)));
    if (done.status != 0) {
      fprintf(stderr, "a request failed with cause %d\n", done.cause);
      exit(1);
    }
    if (done.opcode == RDMAD_OP_RECEIVE) {
      printf("the answer is %.*s\n", (int)done.length, (char*)memory + receive.offset);
    }
  }
  rdmad_rings_free(rings);
  rdmad_region_unmap(memory, size);
}

int main(void) {
  rdmad_session* session;
  check(rdmad_session_open(NULL, &session));
  puts(rdmad_session_token(session));
  fflush(stdout);

  uint64_t region, queue_pair, completion_queue, peer;
  if (scanf("%" SCNu64 "%" SCNu64 "%" SCNu64 "%" SCNu64, &region, &queue_pair, &completion_queue,
            &peer) != 4) {
    fputs("give the region, the queue pair, the completion queue and the peer id\n", stderr);
    return 2;
  }
  ask(session, region, queue_pair, completion_queue, peer);
  rdmad_session_free(session);
  return 0;
}
