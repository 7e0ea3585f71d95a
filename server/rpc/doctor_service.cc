#include "absl/strings/str_cat.h"
#include "rdmad/v1/doctor.grpc.pb.h"
#include "server/rpc/examiner.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {
namespace {

class DoctorService final : public v1::Doctor::Service {
 public:
  DoctorService(const Examiner& examiner, const Authenticator& authenticator)
      : examiner_(examiner), authenticator_(authenticator) {}

  grpc::Status Examine(grpc::ServerContext* context, const v1::DoctorExamineRequest*,
                       v1::DoctorReport* report) override {
    return authenticator_.ServeAnybody(*context, [&](const access::Principal& who) {
      *report = examiner_.Examine(who.admin());
      return absl::OkStatus();
    });
  }

  grpc::Status Compare(grpc::ServerContext* context, const v1::DoctorCompareRequest* request,
                       v1::DoctorComparison* comparison) override {
    return ToGrpc(Compare(*context, *request, *comparison));
  }

 private:
  static constexpr double kDefaultTimeout = 5;
  static constexpr double kMaxTimeout = 120;

  absl::Status Compare(grpc::ServerContext& context, const v1::DoctorCompareRequest& request,
                       v1::DoctorComparison& comparison) {
    RDMAD_RETURN_IF_ERROR(authenticator_.RequireAdminOrNode(context, "examine other hosts"));
    const double seconds = request.timeout_seconds();
    if (!(seconds >= 0 && seconds <= kMaxTimeout)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "hosts cannot be given ", seconds, " seconds to answer; choose up to ", kMaxTimeout));
    }
    const std::chrono::duration<double> timeout(seconds == 0 ? kDefaultTimeout : seconds);
    const auto& expected = request.expected_nodes();
    RDMAD_ASSIGN_OR_RETURN(comparison,
                           examiner_.Compare({expected.begin(), expected.end()},
                                             std::chrono::ceil<std::chrono::milliseconds>(timeout),
                                             [&] { return context.IsCancelled(); }));
    return absl::OkStatus();
  }

  const Examiner& examiner_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeDoctorService(const Backends& backends,
                                                 const Authenticator& authenticator) {
  return std::make_unique<DoctorService>(*backends.examiner, authenticator);
}

}  // namespace rdmad::rpc
