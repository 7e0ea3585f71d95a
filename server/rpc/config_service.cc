#include "rdmad/v1/config.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {
namespace {

class ConfigService final : public v1::Config::Service {
 public:
  ConfigService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status Reload(grpc::ServerContext* context, const v1::ReloadRequest*,
                      v1::ReloadResponse* response) override {
    const absl::Status allowed = authenticator_.RequireAdmin(*context, "reload the config");
    if (!allowed.ok()) return ToGrpc(allowed);
    const absl::StatusOr<ReloadReport> report = backends_.reload();
    if (!report.ok()) return ToGrpc(report.status());
    for (const std::string& line : report->changes) response->add_changes(line);
    for (const std::string& line : report->waiting) response->add_waiting(line);
    return grpc::Status::OK;
  }

  grpc::Status Export(grpc::ServerContext* context, const v1::ExportRequest*,
                      grpc::ServerWriter<v1::ExportResponse>* writer) override {
    const absl::Status allowed =
        authenticator_.RequireAdmin(*context, "export the operator's objects");
    if (!allowed.ok()) return ToGrpc(allowed);
    const absl::StatusOr<std::string> text = backends_.export_objects();
    if (!text.ok()) return ToGrpc(text.status());
    constexpr size_t kPieceBytes = size_t{1}
                                   << 20;  // The text is ASCII, so it can be cut anywhere.
    for (size_t start = 0; start < text->size(); start += kPieceBytes) {
      v1::ExportResponse piece;
      piece.set_text(text->substr(start, kPieceBytes));
      if (!writer->Write(piece)) return grpc::Status::CANCELLED;
    }
    return grpc::Status::OK;
  }

 private:
  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeConfigService(const Backends& backends,
                                                 const Authenticator& authenticator) {
  return std::make_unique<ConfigService>(backends, authenticator);
}

}  // namespace rdmad::rpc
