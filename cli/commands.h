// Each function adds the commands of the file that is named after it.
#pragma once

#include "cli/support/command_line.h"

namespace rdmad::cli {

class Context;

void AddHostCommands(Command root, const Context& context);      // status, devices, address
void AddResourceCommands(Command root, const Context& context);  // pd, mr, cq, qp, ah, av
void AddEntryCommands(Command av, const Context& context);       // av insert, lookup, remove
void AddEndpointCommands(Command root, const Context& context);  // endpoint
void AddGroupCommands(Command root, const Context& context);     // group
void AddSendCommand(Command root, const Context& context);       // send
void AddRecvCommand(Command root, const Context& context);       // recv
void AddPingCommand(Command root, const Context& context);
void AddBenchCommand(Command root, const Context& context);     // ping, bench
void AddFabricCommands(Command root, const Context& context);   // mesh
void AddMonitorCommands(Command root, const Context& context);  // top, events
void AddDoctorCommand(Command root, const Context& context);    // doctor
void AddConfigCommands(Command root, const Context& context);   // reload, upgrade, export
void AddCertCommands(Command root, const Context& context);     // cert

// These are in work_commands.cc.
void AddRegionWork(Command mr, const Context& context);
void AddQueuePairWork(Command qp, const Context& context);
void AddCompletionQueueWork(Command cq, const Context& context);

}  // namespace rdmad::cli
