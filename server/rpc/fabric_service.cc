#include "rdmad/v1/fabric.grpc.pb.h"
#include "server/directory/census.h"
#include "server/fabric/probing.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {
namespace {

class FabricService final : public v1::Fabric::Service {
 public:
  FabricService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status PingPaths(grpc::ServerContext* context, const v1::PingPathsRequest* request,
                         v1::FabricReport* report) override {
    return Probe(*context, *report, [&](const auto& cancelled) {
      return fabric::PingPaths(backends_.resources, backends_.directory, backends_.peers, *request,
                               cancelled);
    });
  }

  grpc::Status Mesh(grpc::ServerContext* context, const v1::MeshRequest* request,
                    v1::FabricReport* report) override {
    return Probe(*context, *report, [&](const auto& cancelled) {
      return fabric::Mesh(backends_.resources, backends_.directory, backends_.peers, *request,
                          cancelled);
    });
  }

  grpc::Status ForgetNodes(grpc::ServerContext* context, const v1::ForgetNodesRequest* request,
                           v1::ForgetNodesResponse* response) override {
    return ToGrpc(Forget(*context, *request, *response));
  }

 private:
  absl::Status Forget(grpc::ServerContext& context, const v1::ForgetNodesRequest& request,
                      v1::ForgetNodesResponse& response) {
    RDMAD_RETURN_IF_ERROR(authenticator_.RequireAdmin(context, "forget nodes"));
    if (request.all() != request.nodes().empty()) {
      return absl::InvalidArgumentError("give either the nodes to forget, or `all`");
    }
    RDMAD_ASSIGN_OR_RETURN(const std::vector<std::string> forgotten,
                           directory::ForgetNodes(backends_.directory, {request.nodes().begin(),
                                                                        request.nodes().end()}));
    response.mutable_forgotten()->Add(forgotten.begin(), forgotten.end());
    return absl::OkStatus();
  }

  template <typename Test>
  grpc::Status Probe(grpc::ServerContext& context, v1::FabricReport& report, Test test) {
    const absl::Status allowed = authenticator_.RequireAdminOrNode(context, "test the fabric");
    if (!allowed.ok()) return ToGrpc(allowed);
    absl::StatusOr<v1::FabricReport> result = test([&] { return context.IsCancelled(); });
    if (!result.ok()) return ToGrpc(result.status());
    report = *std::move(result);
    return grpc::Status::OK;
  }

  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeFabricService(const Backends& backends,
                                                 const Authenticator& authenticator) {
  return std::make_unique<FabricService>(backends, authenticator);
}

}  // namespace rdmad::rpc
