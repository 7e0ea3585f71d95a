// cert init, issue and show.
#include <memory>

#include "cli/commands.h"
#include "cli/context.h"
#include "common/tls/authority.h"
#include "common/tls/inspect.h"
#include "common/tls/words.h"

namespace rdmad::cli {
namespace {

constexpr Range kCertificateDays = {.min = 1, .max = 36500};

struct CertArguments {
  absl::Duration lifetime() const { return absl::Hours(24) * days; }

  uint32_t days = 0;
  std::string directory;
  std::string name;
  std::string role;
  std::vector<std::string> hosts;
  std::string out;
};

absl::Status ShowCertificates(const Context& context, const std::string& directory) {
  RDMAD_ASSIGN_OR_RETURN(const tls::Inspection found, tls::Inspect(directory));
  Record record;
  record.Add("directory", directory);
  if (found.certificate) {
    record.Add("name", found.identity ? found.identity->name : "")
        .Add("role", found.identity ? ToString(found.identity->role) : "")
        .Add("hosts", found.certificate->hosts)
        .Add("issuer", found.certificate->issuer)
        .Add("valid_from", tls::TimeText(found.certificate->valid_from))
        .Add("expires", tls::TimeText(found.certificate->expires));
  }
  Listing authorities = context.NewListing({"subject", "expires"});
  for (const tls::Summary& authority : found.authorities) {
    authorities.Add(Record()
                        .Add("subject", authority.subject)
                        .Add("expires", tls::TimeText(authority.expires)));
  }
  record.Add("authorities", authorities);
  if (context.json()) record.Add("problem", std::string(found.problem.message()));
  RDMAD_RETURN_IF_ERROR(context.Print(record));
  return found.problem;
}

absl::Status IssueCertificate(const Context& context, const CertArguments& arguments) {
  tls::Order order{
      .name = arguments.name, .hosts = arguments.hosts, .lifetime = arguments.lifetime()};
  for (const tls::Role role : {tls::Role::kClient, tls::Role::kNode, tls::Role::kAdmin}) {
    if (ToString(role) == arguments.role) order.role = role;
  }
  RDMAD_ASSIGN_OR_RETURN(const auto notes, tls::Issue(arguments.directory, order, arguments.out));
  for (const std::string& note : notes) Note(note);
  return ShowCertificates(context, arguments.out);
}

}  // namespace

void AddCertCommands(Command root, const Context& context) {
  const Command cert = root.Add("cert", "Make a cluster's certificates; needs no daemon");

  const Command init = cert.Add("init", "Make an authority: ca.crt, and the secret ca.key");
  auto initing = std::make_shared<CertArguments>(CertArguments{.days = 3650});
  init.Text("DIR", initing->directory, "The folder for it").Required();
  init.Number("--days", initing->days, "How long it lasts (default: 3650)", kCertificateDays);
  init.Run([&context, initing] {
    RDMAD_RETURN_IF_ERROR(tls::InitAuthority(initing->directory, initing->lifetime()));
    return ShowCertificates(context, initing->directory);
  });

  const Command issue = cert.Add("issue", "Make or renew a TLS directory, also one that is in use");
  auto issuing = std::make_shared<CertArguments>(CertArguments{.days = 365});
  issue.Text("DIR", issuing->directory, "The authority's folder").Required();
  issue.Text("NAME", issuing->name, "The holder; for a daemon, its --node").Required();
  issue.Choice("--role", issuing->role, {"node", "admin", "client"}, "What the holder may do")
      .Required();
  issue.Texts("--host", issuing->hosts,
              "A name or address by which others connect to it; repeatable (default for a node: "
              "NAME)");
  issue.Text("--out", issuing->out, "The folder for ca.crt, tls.crt and tls.key").Required();
  issue.Number("--days", issuing->days, "How long it lasts (default: 365)", kCertificateDays);
  issue.Run([&context, issuing] { return IssueCertificate(context, *issuing); });

  const Command show = cert.Add("show", "Describe and check a TLS directory");
  auto shown = std::make_shared<std::string>();
  show.Text("TLSDIR", *shown, "The folder; an authority's will do too").Required();
  show.Run([&context, shown] { return ShowCertificates(context, *shown); });
}

}  // namespace rdmad::cli
