// The C library, with gRPC calls made as any other language would make them.
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>
#include <future>

#include "common/os/unix_socket.h"
#include "common/rings/attach.h"
#include "rdmad/rings.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {
namespace {

class CLibrary : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(rdmad_session_open(daemon_.run_directory().c_str(), &session_), RDMAD_OK);
    v1::OpenEndpointRequest request;
    request.set_group("g");
    request.set_name("self");
    request.set_send_depth(4);
    endpoint_ = Ask(&v1::Endpoints::Stub::OpenEndpoint, request);
    region_ = endpoint_.memory_region().handle();
    ASSERT_EQ(rdmad_region_map(session_, region_, &memory_, &size_), RDMAD_OK);
    ASSERT_EQ(rdmad_rings_open(session_, endpoint_.queue_pair().handle(),
                               endpoint_.completion_queue().handle(), 0, &rings_),
              RDMAD_OK);
    v1::InsertAddressesRequest insert;
    insert.mutable_address_vector()->set_handle(endpoint_.address_vector().handle());
    *insert.add_items()->mutable_address() = endpoint_.queue_pair().address();
    self_ = Ask(&v1::Resources::Stub::InsertAddresses, insert).results(0).entry().peer_id();
  }

  ~CLibrary() override {
    rdmad_rings_free(rings_);
    rdmad_region_unmap(memory_, size_);
    rdmad_session_free(session_);
  }

  template <typename Stub, typename Request, typename Response>
  Response Ask(Client::Method<Stub, Request, Response> method, const Request& request) {
    grpc::ClientContext context;
    context.AddMetadata("rdmad-session", rdmad_session_token(session_));
    Response response;
    EXPECT_EQ((calls_.stub<Stub>().*method)(&context, request, &response).error_message(), "");
    return response;
  }

  rdmad_send ToSelf(uint32_t length) const {
    return {.region = region_,
            .peer = self_,
            .length = length,
            .opcode = RDMAD_OP_SEND,
            .flags = RDMAD_SIGNALLED};
  }

  rdmad_completion Next() {
    rdmad_completion completion{};
    EXPECT_EQ(rdmad_wait(rings_, &completion, 1, 30'000'000'000), 1) << rdmad_last_error();
    return completion;
  }

  void ExpectEcho() {
    std::memcpy(memory_, "hello", 5);
    const rdmad_receive receive{.user_data = 7, .region = region_, .offset = 64, .length = 64};
    const rdmad_send send = ToSelf(5);
    ASSERT_EQ(rdmad_post_receives(rings_, &receive, 1, RDMAD_MORE), RDMAD_OK);
    ASSERT_EQ(rdmad_post_sends(rings_, &send, 1, 0), RDMAD_OK);
    const rdmad_completion received = Next();
    EXPECT_EQ(received.user_data, 7);
    EXPECT_EQ(std::string(static_cast<char*>(memory_) + 64, received.length), "hello");
    EXPECT_EQ(Next().opcode, RDMAD_OP_SEND);
  }

  TestDaemon daemon_{"alpha"};
  const Client calls_ = *Client::Connect({daemon_.run_directory(), false});
  rdmad_session* session_ = nullptr;
  rdmad_rings* rings_ = nullptr;
  v1::Endpoint endpoint_;
  uint64_t region_ = 0;
  void* memory_ = nullptr;
  size_t size_ = 0;
  uint64_t self_ = 0;
};

TEST_F(CLibrary, ARefusedBatchPostsNothingAndHarmsNothing) {
  std::vector<rdmad_send> sends(5, ToSelf(1));
  EXPECT_EQ(rdmad_post_sends(rings_, sends.data(), 5, 0), RDMAD_RING_FULL);
  sends[1].opcode = 9;
  EXPECT_EQ(rdmad_post_sends(rings_, sends.data(), 2, 0), RDMAD_INVALID_ARGUMENT);
  EXPECT_EQ(rdmad_post_sends(rings_, nullptr, 1, 0), RDMAD_INVALID_ARGUMENT);
  EXPECT_EQ(rdmad_post_sends(nullptr, sends.data(), 1, 0), RDMAD_INVALID_ARGUMENT);
  EXPECT_EQ(rdmad_send_room(rings_), 4);

  sends[0].peer = self_ + 1;
  ASSERT_EQ(rdmad_post_sends(rings_, sends.data(), 1, 0), RDMAD_OK);
  EXPECT_EQ(Next().cause, RDMAD_CAUSE_UNKNOWN_PEER);
  void* memory = nullptr;
  size_t size = 0;
  EXPECT_EQ(rdmad_region_map(session_, region_ + 1, &memory, &size), RDMAD_NOT_FOUND);
  ExpectEcho();
}

TEST_F(CLibrary, AWaitEndsByTimeOutInterruptOrClose) {
  EXPECT_EQ(rdmad_wait(rings_, nullptr, 0, 1000), RDMAD_TIMED_OUT);
  rdmad_interrupt(rings_);
  EXPECT_EQ(rdmad_wait(rings_, nullptr, 0, RDMAD_FOREVER), RDMAD_INTERRUPTED);
  auto waiting = std::async([&] { return rdmad_wait(rings_, nullptr, 0, RDMAD_FOREVER); });
  rdmad_rings_close(rings_);
  EXPECT_EQ(waiting.get(), RDMAD_CLOSED);
  EXPECT_EQ(rdmad_post_sends(rings_, nullptr, 0, 0), RDMAD_CLOSED);

  rdmad_session_close(session_);
  EXPECT_EQ(rdmad_session_check(session_), RDMAD_CLOSED);
  EXPECT_TRUE(Eventually([&] { return daemon_.Status().objects().at("sessions") == 0; }));
}

TEST_F(CLibrary, TheDaemonsDeathWakesAnEventLoop) {
  ASSERT_EQ(rdmad_wait(rings_, nullptr, 0, 0), RDMAD_TIMED_OUT);
  pollfd readable{rdmad_rings_descriptor(rings_), POLLIN};
  EXPECT_EQ(poll(&readable, 1, 0), 0);
  daemon_.Stop(SIGKILL);
  EXPECT_EQ(poll(&readable, 1, 30'000), 1);
  EXPECT_EQ(rdmad_wait(rings_, nullptr, 0, 0), RDMAD_DAEMON_GONE);
  EXPECT_THAT(rdmad_last_error(), testing::HasSubstr("has stopped"));
  const rdmad_send send = ToSelf(1);
  EXPECT_EQ(rdmad_post_sends(rings_, &send, 1, 0), RDMAD_DAEMON_GONE);
  EXPECT_EQ(rdmad_session_check(session_), RDMAD_DAEMON_GONE);
  EXPECT_EQ(rdmad_daemon_check(daemon_.run_directory().c_str()), RDMAD_NOT_RUNNING);
}

TEST_F(CLibrary, AChildCanNeitherUseNorHoldItsParentsSession) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  const int socket = rdmad_session_descriptor(session_);
  EXPECT_TRUE(InChild([&] {
    const bool refused = rdmad_wait(rings_, nullptr, 0, 0) == RDMAD_FORKED &&
                         rdmad_session_check(session_) == RDMAD_FORKED && close(socket) != 0;
    rdmad_rings_close(rings_);
    rdmad_rings_free(rings_);
    rdmad_session_free(session_);
    rdmad_session* own = nullptr;
    return refused && rdmad_session_open(daemon_.run_directory().c_str(), &own) == RDMAD_OK;
  }));
  ExpectEcho();
}

TEST(CSession, AnotherRingVersionIsATypedError) {
  const std::string folder = testing::TempDir() + "rdmad-version-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  const os::Descriptor listener = *os::ListenOnUnixSocket(folder + "/attach.sock", SOCK_SEQPACKET);
  const std::jthread other_release([&] {
    pollfd readable{listener.get(), POLLIN};
    poll(&readable, 1, 30'000);
    const os::Descriptor client(accept(listener.get(), nullptr, nullptr));
    rings::AttachRequest hello;
    recv(client.get(), &hello, sizeof hello, 0);
    const rings::AttachReply reply{grpc::FAILED_PRECONDITION, {"ring version\n2"}};
    send(client.get(), &reply, sizeof reply, 0);
  });
  rdmad_session* session = nullptr;
  EXPECT_EQ(rdmad_session_open(folder.c_str(), &session), RDMAD_VERSION_MISMATCH);
  EXPECT_STREQ(rdmad_last_error(), "ring version?2");
  EXPECT_EQ(session, nullptr);
  std::filesystem::remove_all(folder);
}

TEST_F(CLibrary, RingsThatAreOpenedAgainGoOnWhereTheyStopped) {
  uint64_t posted = 0;
  uint64_t taken = 0;
  // Several laps, with a different number of completions left unread each time.
  for (int round = 0; round < 40; ++round) {
    for (uint32_t room = rdmad_send_room(rings_); room != 0; --room) {
      rdmad_send send = ToSelf(1);
      send.peer = 0;  // It fails at once, and needs no receive.
      send.user_data = posted++;
      ASSERT_EQ(rdmad_post_sends(rings_, &send, 1, 0), RDMAD_OK);
    }
    for (int i = 0; i <= round % 3; ++i) {
      ASSERT_EQ(Next().user_data, taken++);
      ASSERT_EQ(rdmad_send_room(rings_), 4 - (posted - taken));
    }
    rdmad_rings_free(rings_);
    ASSERT_EQ(rdmad_rings_open(session_, endpoint_.queue_pair().handle(),
                               endpoint_.completion_queue().handle(), 0, &rings_),
              RDMAD_OK);
  }
}

}  // namespace
}  // namespace rdmad
