// The public Directory service, through real gRPC.

#include <grpcpp/create_channel.h>

#include <array>
#include <optional>

#include "server/directory/queued_feed.h"
#include "server/rpc/directory_host.h"
#include "server/rpc/directory_service.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/directory_convert.h"
#include "tests/unit/directory/helpers.h"
#include "tests/unit/directory/test_server.h"

namespace rdmad::directory {
namespace {

using Stub = v1::Directory::Stub;

class Service : public testing::Test {
 protected:
  Service() { memberships_.AddOwner(resources::kOperator); }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request,
                                std::chrono::milliseconds limit = kPatience) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + limit);
    Response response;
    RDMAD_RETURN_IF_ERROR(rpc::FromGrpc(((*stub_).*method)(&context, request, &response)));
    return response;
  }

  static v1::JoinRequest JoinRequest(const std::vector<Member>& members) {
    v1::JoinRequest request;
    request.set_group("g");
    for (const Member& member : members) *request.add_members() = rpc::ToProto(member);
    return request;
  }

  std::unique_ptr<grpc::ClientReader<v1::WatchResponse>> Watch(grpc::ClientContext& context) {
    v1::WatchRequest request;
    request.set_group("g");
    return stub_->Watch(&context, request);
  }

  std::unique_ptr<rpc::DirectoryHost> host_ =
      rpc::DirectoryHost::Create("", "here", kDefaultLeasePeriod).value();
  Directory& directory_ = host_->directory();
  access::GroupRules rules_;
  access::Accounts accounts_{access::DefaultQuotas()};
  endpoints::Memberships memberships_{directory_, rules_, accounts_};
  rpc::Renewals renewals_;
  resources::Sessions sessions_;
  rpc::Authenticator authenticator_{sessions_, renewals_, rpc::IdentifyByConnection};
  rpc::LongCalls watches_{{2, "watches"}};
  rpc::DirectoryService service_{directory_, memberships_, rules_, watches_, authenticator_};
  ScratchSocket socket_;
  std::optional<TestServer> server_{std::in_place, socket_, service_};
  std::unique_ptr<Stub> stub_ = v1::Directory::NewStub(
      grpc::CreateChannel(socket_.uri(), grpc::InsecureChannelCredentials()));
};

TEST_F(Service, JoinAppliesDefaultsAndAnswersForEachMember) {
  v1::JoinRequest request = JoinRequest({NewMember("a"), NewMember("b"), NewMember("b")});
  request.mutable_members(0)->mutable_address()->set_lid(0x10001);
  v1::Address& bare = *request.mutable_members(1)->mutable_address();
  bare.Clear();
  bare.set_gid("192.0.2.10");
  bare.set_qpn(5);
  const v1::JoinResponse response = Call(&Stub::Join, request).value();
  ASSERT_EQ(response.results_size(), 3);
  EXPECT_EQ(response.results(0).status().code(), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(response.results(2).status().code(), grpc::ALREADY_EXISTS);
  const v1::Member& joined = response.results(1).member();
  EXPECT_EQ(joined.address().gid(), "::ffff:192.0.2.10");
  EXPECT_EQ(joined.address().qkey(), kDefaultQkey);
  EXPECT_EQ(joined.address().pkey(), kDefaultPkey);
  EXPECT_EQ(joined.node(), "here");

  v1::ResolveRequest resolve;
  resolve.set_group("g");
  resolve.set_name("b");
  EXPECT_EQ(Call(&Stub::Resolve, resolve).value().DebugString(), joined.DebugString());
  v1::LeaveRequest leave;
  leave.set_group("g");
  leave.add_members()->set_name("b");
  EXPECT_EQ(Call(&Stub::Leave, leave).value().results(0).code(), grpc::OK);
  EXPECT_TRUE(absl::IsNotFound(Call(&Stub::Resolve, resolve).status()));
}

TEST_F(Service, JoinGivesEveryPortTheIncarnationAndTakesNoHostFromTheClient) {
  Member member = NewMember("a");
  member.address.incarnation = 0;
  member.host = 77;
  member.ports = {{member.address, "left"}, {member.address, "right"}};
  member.ports[1].address.qpn += 1;
  member.ports[1].address.incarnation = 5;
  const v1::JoinResponse response = Call(&Stub::Join, JoinRequest({member})).value();
  ASSERT_EQ(response.results(0).status().message(), "");
  const Member stored = directory_.Resolve("g", "a").value();
  EXPECT_NE(stored.host, 77U);
  ASSERT_EQ(stored.ports.size(), 2U);
  for (const PortAddress& port : stored.ports) {
    EXPECT_EQ(port.address.incarnation, stored.address.incarnation);
  }
}

TEST_F(Service, WatchesAndWaitsShareOneLimit) {
  std::array<grpc::ClientContext, 2> contexts;
  const std::array readers = {Watch(contexts[0]), Watch(contexts[1])};
  v1::WatchResponse page;
  for (const auto& reader : readers) ASSERT_TRUE(reader->Read(&page));
  v1::WaitRequest request;
  request.set_group("g");
  EXPECT_TRUE(absl::IsResourceExhausted(Call(&Stub::Wait, request).status()));
  contexts[0].TryCancel();
  EXPECT_TRUE(Eventually([&] { return Call(&Stub::Wait, request).ok(); }));
  contexts[1].TryCancel();
  for (const auto& reader : readers) EXPECT_FALSE(reader->Finish().ok());
}

TEST_F(Service, JoinRefusesTheNodesGroupAndAnOversizeBatch) {
  v1::JoinRequest request = JoinRequest(NewMembers(1));
  request.set_group(kNodesGroup);
  EXPECT_TRUE(absl::IsPermissionDenied(Call(&Stub::Join, request).status()));
  request = JoinRequest(NewMembers(rpc::kMaxBatchSize + 1));
  EXPECT_TRUE(absl::IsInvalidArgument(Call(&Stub::Join, request).status()));
  EXPECT_THAT(directory_.ListGroups("", 1).value(), testing::IsEmpty());
}

TEST_F(Service, TheAnswerToTheLargestJoinFitsInAMessage) {
  v1::JoinRequest request = JoinRequest(NewMembers(rpc::kMaxBatchSize, 360));
  for (v1::Member& member : *request.mutable_members())
    member.mutable_address()->clear_incarnation();
  EXPECT_EQ(Call(&Stub::Join, request).value().results(0).status().code(), grpc::OK);
  EXPECT_EQ(Call(&Stub::Join, request).value().results(0).status().code(), grpc::ALREADY_EXISTS);
}

TEST_F(Service, ListsEndWithAnEmptyToken) {
  ASSERT_TRUE(AllOk(directory_.Join("g", NewMembers(2000, kMaxBlobBytes))));
  v1::ListMembersRequest request;
  request.set_group("g");
  EXPECT_EQ(Call(&Stub::ListMembers, request).value().members_size(), 100);
  request.set_page_size(5000);
  request.set_page_token(Call(&Stub::ListMembers, request).value().next_page_token());
  const v1::ListMembersResponse last = Call(&Stub::ListMembers, request).value();
  ASSERT_EQ(last.members_size(), 1000);
  EXPECT_EQ(last.members(0).name(), "m1001000");
  EXPECT_EQ(last.next_page_token(), "");
  EXPECT_EQ(Call(&Stub::ListGroups, v1::ListRequest()).value().groups(0).members(), 2000U);
}

TEST_F(Service, WaitNeedsBothTheCountAndTheNames) {
  ASSERT_TRUE(JoinOne(directory_, NewMember("a")).ok());
  // A call that has timed out here may hold its stream in the server for a moment more.
  const auto wait = [&](const v1::WaitRequest& request, auto... patience) {
    for (;;) {
      auto answer = Call(&Stub::Wait, request, patience...);
      if (!absl::IsResourceExhausted(answer.status())) return answer;
    }
  };
  const auto would_wait = [&](const v1::WaitRequest& request) {
    return absl::IsDeadlineExceeded(wait(request, std::chrono::milliseconds(100)).status());
  };
  v1::WaitRequest request;
  request.set_group("g");
  request.set_members(2);
  EXPECT_TRUE(would_wait(request));
  request.set_members(1);
  request.add_names("b");
  request.add_names("b");
  EXPECT_TRUE(would_wait(request));
  const std::jthread joiner([&] { EXPECT_TRUE(JoinOne(directory_, NewMember("b")).ok()); });
  EXPECT_EQ(wait(request).value().members(), 2U);
}

TEST_F(Service, WatchPagesItsSnapshotAndEndsWithTheServer) {
  ASSERT_TRUE(AllOk(directory_.Join("g", NewMembers(4500, kMaxBlobBytes))));
  grpc::ClientContext context;
  const auto reader = Watch(context);
  v1::WatchResponse page;
  int members = 0;
  while (!page.snapshot_end()) {
    ASSERT_TRUE(reader->Read(&page));
    EXPECT_EQ(page.snapshot_begin(), members == 0);
    members += page.changes_size();
  }
  EXPECT_EQ(members, 4500);

  LeaveOne(directory_, NewMembers(1)[0]);
  ASSERT_TRUE(reader->Read(&page));
  EXPECT_EQ(page.changes(0).kind(), v1::WatchResponse::Change::KIND_LEFT);
  server_.reset();
  EXPECT_FALSE(reader->Read(&page));
  EXPECT_FALSE(reader->Finish().ok());
}

TEST_F(Service, ASlowWatcherIsResetAndDelaysNoOther) {
  grpc::ClientContext context;
  const auto slow = Watch(context);
  v1::WatchResponse page;
  ASSERT_TRUE(slow->Read(&page));
  Recorder quick(directory_);
  ASSERT_EQ(quick.Next(), "[]");

  const std::vector<Member> churn = NewMembers(1000, kMaxBlobBytes);
  for (size_t sent = 0; sent < 4 * QueuedFeed::kBacklogChanges; sent += 2 * churn.size()) {
    ASSERT_TRUE(AllOk(directory_.Join("g", churn)));
    directory_.Leave("g", churn);
    ASSERT_EQ(quick.NextUpdate()->changes.size(), churn.size());
    ASSERT_EQ(quick.NextUpdate()->changes.size(), churn.size());
  }
  ASSERT_TRUE(JoinOne(directory_, NewMember("last")).ok());
  ASSERT_EQ(quick.Next(), "+last");

  Replica replica;
  while (!replica.names.contains("last")) {
    Update update;
    ASSERT_TRUE(slow->Read(&page));
    ASSERT_TRUE(rpc::AppendPage(page, update).ok());
    replica.Apply(update);
  }
  EXPECT_GT(replica.snapshots, 0);
  EXPECT_THAT(replica.names, testing::ElementsAre("last"));
  context.TryCancel();
  EXPECT_FALSE(slow->Finish().ok());
}

}  // namespace
}  // namespace rdmad::directory
