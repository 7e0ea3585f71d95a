/* Two endpoints of the group "shop": one asks by name, and the other answers whoever asked. */
#include <rdmad/rdmad.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
  if (status >= 0) return;
  fprintf(stderr, "%s\n", rdmad_last_error());
  exit(1);
}

int main(void) {
  const int64_t five_seconds = 5000000000;
  rdmad_endpoint* front;
  rdmad_endpoint* cache;
  rdmad_message message;
  check(rdmad_open(NULL, "shop/front", NULL, &front));
  check(rdmad_open(NULL, "shop/cache", NULL, &cache));

  check(rdmad_send_to(front, "cache", "hello", 5, five_seconds));
  check(rdmad_recv(cache, &message, five_seconds));
  check(rdmad_send_peer(cache, &message.peer, message.data, message.size, five_seconds));
  check(rdmad_message_release(cache, &message));

  check(rdmad_recv(front, &message, five_seconds));
  printf("%s says: %.*s\n", message.peer_name, (int)message.size, (const char*)message.data);
  check(rdmad_message_release(front, &message));

  check(rdmad_close(cache));
  check(rdmad_close(front));
  return 0;
}
