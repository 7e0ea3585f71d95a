#pragma once

#include <grpc/grpc.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <filesystem>
#include <memory>
#include <string>

#include "common/address/address.h"

namespace rdmad::directory {

class ScratchSocket {
 public:
  ~ScratchSocket() {
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string uri() const { return "unix:" + path_; }

 private:
  std::string path_ = "/tmp/rdmad-test-" + std::to_string(NewIncarnation()) + ".sock";
};

// Starts and stops as the daemon's servers do.
class TestServer {
 public:
  TestServer(const ScratchSocket& socket, grpc::Service& service)
      : server_(grpc::ServerBuilder()
                    .AddListeningPort(socket.uri(), grpc::InsecureServerCredentials())
                    .RegisterService(&service)
                    .BuildAndStart()) {
    grpc_init();  // See DirectoryHost::Create.
  }
  ~TestServer() { server_->Shutdown(std::chrono::system_clock::now()); }

 private:
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace rdmad::directory
