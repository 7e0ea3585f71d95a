// reload, upgrade and export.
#include "cli/commands.h"
#include "cli/context.h"
#include "rdmad/v1/config.grpc.pb.h"

namespace rdmad::cli {
namespace {

constexpr std::chrono::minutes kConfigTimeout{5};

absl::Status ReloadConfig(const Context& context) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  RDMAD_ASSIGN_OR_RETURN(
      const v1::ReloadResponse response,
      client.Call(&v1::Config::Stub::Reload, v1::ReloadRequest(), After(kConfigTimeout)));
  if (context.json()) return context.Print(Record(response));
  for (const std::string& line : response.waiting()) Note(line);
  std::string text = response.changes().empty() ? "nothing changed\n" : "";
  for (const std::string& line : response.changes()) text += line + "\n";
  return Write(text);
}

absl::Status UpgradeDaemon(const Context& context) {
  using Admin = v1::Admin::Stub;
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  // Not Client::Call, which would upgrade again if the answer were lost.
  v1::UpgradeResponse response;
  const absl::Status upgraded = client.Translate(
      client.stub<Admin>().Upgrade(client.NewContext(After(kConfigTimeout)).get(), {}, &response));
  if (absl::IsUnimplemented(upgraded)) {
    return absl::FailedPreconditionError(
        "the running daemon is of a release that cannot hand over; restart the daemon instead");
  }
  RDMAD_RETURN_IF_ERROR(upgraded);
  RDMAD_ASSIGN_OR_RETURN(const v1::DaemonStatus successor,
                         client.Call(&Admin::GetStatus, v1::GetStatusRequest()));
  return context.Print(Record().Add("version", successor.version()).Add("pid", successor.pid()));
}

absl::Status ExportObjects(const Context& context) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  v1::Config::Stub service(client.channel());
  const auto call = client.NewContext(After(kConfigTimeout));
  const auto reader = service.Export(call.get(), v1::ExportRequest());
  // All or nothing, since it may be going to the end of the config file.
  std::string text;
  for (v1::ExportResponse piece; reader->Read(&piece);) text += piece.text();
  RDMAD_RETURN_IF_ERROR(client.Translate(reader->Finish()));
  return context.json() ? context.Print(Record().Add("toml", text)) : Write(text);
}

}  // namespace

void AddConfigCommands(Command root, const Context& context) {
  root.Add("reload", "Have the daemon read its config file again, and show what changed")
      .Run([&context] { return ReloadConfig(context); });
  root.Add("upgrade", "Start the installed rdmad, and have it take over with nothing lost")
      .Run([&context] { return UpgradeDaemon(context); });
  root.Add("export", "Print the operator's objects as config").Run([&context] {
    return ExportObjects(context);
  });
}

}  // namespace rdmad::cli
