#include <csignal>

#include "cli/commands.h"
#include "cli/context.h"
#include "common/tls/connection.h"

int main(int argc, char** argv) {
  namespace cli = rdmad::cli;
  rdmad::tls::KeepOpenSslAtExit();
  std::signal(SIGPIPE, SIG_IGN);         // A closed pipe ends a command cleanly.
  rdmad::tls::RedirectGrpcLog(nullptr);  // Our own errors say why a connection failed.

  cli::GlobalFlags flags;
  const cli::Context context(flags);
  cli::CommandLine line(RDMAD_VERSION, flags);
  cli::AddHostCommands(line.root(), context);
  cli::AddResourceCommands(line.root(), context);
  cli::AddEndpointCommands(line.root(), context);
  cli::AddConfigCommands(line.root(), context);
  cli::AddGroupCommands(line.root(), context);
  cli::AddSendCommand(line.root(), context);
  cli::AddRecvCommand(line.root(), context);
  cli::AddPingCommand(line.root(), context);
  cli::AddBenchCommand(line.root(), context);
  cli::AddFabricCommands(line.root(), context);
  cli::AddMonitorCommands(line.root(), context);
  cli::AddDoctorCommand(line.root(), context);
  cli::AddCertCommands(line.root(), context);
  return line.Run(argc, argv);
}
