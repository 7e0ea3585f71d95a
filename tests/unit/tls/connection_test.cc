#include "common/tls/connection.h"

#include <grpcpp/grpcpp.h>

#include <atomic>

#include "rdmad/v1/admin.grpc.pb.h"
#include "tests/unit/tls/cluster.h"

namespace rdmad::tls {
namespace {

using testing::HasSubstr;

class TestServer : public v1::Admin::Service {
 public:
  // Without `secure` it speaks plain HTTP/2.
  explicit TestServer(const Files& files, bool secure = true) : directory_(files) {
    grpc_init();  // Never undone, since a shutdown can take seconds.
    RedirectGrpcLog(nullptr);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(
        "127.0.0.1:0",
        secure ? ListenerCredentials(std::make_shared<WatchedFiles>(directory_.path(), files))
               : grpc::InsecureServerCredentials(),
        &port_);
    server_ = builder.RegisterService(this).BuildAndStart();
  }

  const TestDirectory& directory() const { return directory_; }
  HostPort where() const { return {"127.0.0.1", static_cast<uint16_t>(port_)}; }

  // Whether a call got as far as the handler.
  bool Serves(const std::shared_ptr<grpc::Channel>& channel) {
    calls_ = 0;
    grpc::ClientContext context;
    v1::DaemonStatus status;
    const bool ok = v1::Admin::NewStub(channel)->GetStatus(&context, {}, &status).ok();
    EXPECT_EQ(calls_, ok ? 1 : 0);
    return ok;
  }

  // "ok", or Diagnose's words, which must agree with what a channel does.
  std::string Verdict(const Files& files, Server server = Server::kDaemon) {
    const absl::Status diagnosis = Diagnose(where(), files, server);
    EXPECT_EQ(Serves(OpenChannel(where(), files, server, {})), diagnosis.ok()) << diagnosis;
    return diagnosis.ok() ? "ok" : Said(diagnosis);
  }

 private:
  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::GetStatusRequest* /*request*/,
                         v1::DaemonStatus* /*status*/) override {
    ++calls_;
    return grpc::Status::OK;
  }

  TestDirectory directory_;
  std::atomic<int> calls_ = 0;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

Files Trusting(Files files, const std::string& authorities) {
  files.authorities = authorities;
  return files;
}

TEST(Connection, OnlyAValidClientCertificateCompletesACall) {
  const TestAuthority authority;
  TestServer server(authority.Issue(Role::kNode));
  EXPECT_EQ(server.Verdict(authority.Issue(Role::kClient)), "ok");
  EXPECT_THAT(server.Verdict(authority.Issue(Role::kAdmin, "localhost", -absl::Minutes(1))),
              HasSubstr("our certificate expired"));
  EXPECT_THAT(server.Verdict(Trusting(TestAuthority().Issue(Role::kAdmin), authority.pem())),
              HasSubstr("refused our certificate, which is from a foreign authority"));
  for (const auto& without_certificate :
       {grpc::SslCredentials({authority.pem()}), grpc::InsecureChannelCredentials()}) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    EXPECT_FALSE(server.Serves(
        grpc::CreateCustomChannel(ToString(server.where()), without_certificate, arguments)));
  }
}

TEST(Connection, AServerMustShowItsIssuerItsHostAndItsRole) {
  const TestAuthority authority;
  const Files admin = authority.Issue(Role::kAdmin);
  const auto verdict = [&](const Files& theirs, Server server = Server::kDaemon) {
    return TestServer(theirs).Verdict(admin, server);
  };
  EXPECT_EQ(verdict(admin), "ok");
  EXPECT_THAT(verdict(Trusting(TestAuthority().Issue(Role::kNode), authority.pem())),
              HasSubstr("is from a foreign authority"));
  EXPECT_THAT(verdict(authority.Issue(Role::kNode, "127.0.0.1", -absl::Minutes(1))),
              HasSubstr("expired at"));
  EXPECT_THAT(verdict(authority.Issue(Role::kNode, "127.0.0.2")), HasSubstr("--host 127.0.0.1"));
  EXPECT_THAT(verdict(authority.Issue(Role::kNode, "localhost"), Server::kAny),
              HasSubstr("not for the host name"));
  EXPECT_THAT(verdict(authority.Issue(Role::kClient)), HasSubstr("not for servers"));
  EXPECT_THAT(verdict(authority.IssueWithUnit("rdmad-client")), HasSubstr("whose role is client"));
  EXPECT_THAT(verdict(authority.IssueWithUnit("etcd")), HasSubstr("has no role"));
  EXPECT_EQ(verdict(authority.IssueWithUnit("etcd"), Server::kAny), "ok");
}

TEST(Connection, AListenerFollowsItsFilesThroughAChangeOfAuthority) {
  const TestAuthority old_authority;
  const TestAuthority new_authority;
  const std::string both = old_authority.pem() + new_authority.pem();
  const Files old_client = Trusting(old_authority.Issue(Role::kClient), both);
  const Files new_client = Trusting(new_authority.Issue(Role::kClient), both);
  const Files renewed = new_authority.Issue(Role::kNode);
  TestServer server(old_authority.Issue(Role::kNode));
  const auto declared = OpenChannel(server.where(), old_client, Server::kDaemon, {});
  EXPECT_TRUE(server.Serves(declared));
  EXPECT_THAT(server.Verdict(new_client), HasSubstr("check that the ca.crt there trusts"));

  server.directory().Put(kAuthoritiesFile, both);
  EXPECT_EQ(server.Verdict(new_client), "ok");
  server.directory().Put(kKeyFile, renewed.key);
  EXPECT_EQ(server.Verdict(Trusting(new_client, old_authority.pem())), "ok");
  server.directory().Put(renewed);
  EXPECT_EQ(server.Verdict(Trusting(new_client, new_authority.pem())), "ok");
  EXPECT_THAT(server.Verdict(old_client), HasSubstr("refused our certificate"));
  EXPECT_TRUE(server.Serves(declared));
}

TEST(Connection, DiagnoseTellsOfAServerWithoutTlsAndOfNone) {
  const Files files = TestAuthority().Issue(Role::kNode);
  HostPort where;
  {
    TestServer plain(files, /*secure=*/false);
    EXPECT_THAT(plain.Verdict(files), HasSubstr("does not speak TLS"));
    where = plain.where();
  }
  EXPECT_THAT(Said(Diagnose(where, files, Server::kDaemon)), HasSubstr("nobody listens"));
}

TEST(GrpcLog, AFloodBecomesOneLine) {
  static std::vector<std::string> lines;
  RedirectGrpcLog([](const std::string& line) { lines.push_back(line); });
  grpc_init();
  for (int i = 0; i < 100; ++i) gpr_log(GPR_ERROR, "handshake %d\nfailed", i);
  RedirectGrpcLog(nullptr);
  EXPECT_THAT(lines, testing::ElementsAre("gRPC: \"handshake 0\\nfailed\""));
}

TEST(HostPort, IsReadAsPeopleTypeIt) {
  const auto read = [](const char* text) {
    const absl::StatusOr<HostPort> where = ParseHostPort("--server", text);
    return where.ok() ? ToString(*where) : Said(where.status());
  };
  EXPECT_EQ(read(" Node1.Example:7471\r\n"), "node1.example:7471");
  EXPECT_EQ(read("[FD00:0::1]:1"), "[fd00::1]:1");
  EXPECT_EQ(read("0.0.0.0:65535"), "0.0.0.0:65535");
  EXPECT_THAT(read("https://node1:7471"), HasSubstr("is a URL"));
  EXPECT_THAT(read("fd00::1:7471"), HasSubstr("no brackets"));
  for (const char* text : {"", "node1", "[::1]", "node1:", "node1:0", "node1:65536", "node1:-1"}) {
    EXPECT_THAT(read(text), HasSubstr("has no port")) << text;
  }
  for (const char* text : {"10.0.0.256:1", "a/b:1", "a b:1", "a..b:1", "[node1]:1", "[::1:1"}) {
    EXPECT_THAT(read(text), HasSubstr("no valid host")) << text;
  }
}

}  // namespace
}  // namespace rdmad::tls
