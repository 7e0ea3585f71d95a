#include "server/rpc/page_server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"

namespace rdmad::rpc {
namespace {

constexpr size_t kMaxHttpRequestBytes = 16 << 10;
constexpr timeval kHttpPatience{.tv_sec = 5};

// Up to the empty line that ends its headers. Empty if that never comes.
std::string ReadHttpRequest(int connection) {
  std::string request;
  std::array<char, 4096> buffer{};
  while (!absl::StrContains(request, "\n\r\n") && !absl::StrContains(request, "\n\n")) {
    if (request.size() > kMaxHttpRequestBytes) return "";
    const ssize_t count = recv(connection, buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return "";
    request.append(buffer.data(), count);
  }
  return request;
}

std::string HttpHeaders(const char* status, const std::string& content_type, size_t length) {
  return absl::StrCat("HTTP/1.1 ", status, "\r\nContent-Type: ", content_type,
                      "\r\nContent-Length: ", length,
                      "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n");
}

// Its worker then fails to read or write, and closes it.
void HangUp(const std::weak_ptr<os::Descriptor>& connection) {
  if (const auto open = connection.lock()) shutdown(open->get(), SHUT_RDWR);
}

}  // namespace

absl::StatusOr<std::unique_ptr<PageServer>> PageServer::Start(std::vector<os::Descriptor> sockets,
                                                              std::vector<Page> pages) {
  std::unique_ptr<PageServer> self(new PageServer(std::move(pages)));
  const auto accepted = [server = self.get()](os::Descriptor connection) {
    server->Admit(std::move(connection));
    return absl::OkStatus();
  };
  RDMAD_ASSIGN_OR_RETURN(self->listener_, Listener::Start(std::move(sockets), accepted));
  return self;
}

PageServer::~PageServer() {
  listener_ = nullptr;
  for (const auto& connection : connections_) HangUp(connection);
}

void PageServer::Admit(os::Descriptor connection) {
  std::erase_if(connections_, [](const auto& each) { return each.expired(); });
  // Those that have been hung up on count until they are closed, so a flood takes few descriptors.
  if (connections_.size() == 2 * kMaxConnections) return;
  if (connections_.size() >= kMaxConnections) HangUp(*(connections_.end() - kMaxConnections));
  auto shared = std::make_shared<os::Descriptor>(std::move(connection));
  connections_.push_back(shared);
  workers_.Post([this, shared = std::move(shared)] { Serve(shared->get()); });
}

void PageServer::Serve(int connection) const {
  fcntl(connection, F_SETFL, 0);  // This thread is its own, and may block.
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection, SOL_SOCKET, direction, &kHttpPatience, sizeof kHttpPatience);
  }
  const std::string answer = Answer(ReadHttpRequest(connection));
  for (std::string_view rest = answer; !rest.empty();) {
    const ssize_t count = send(connection, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return;
    rest.remove_prefix(count);
  }
}

std::string PageServer::Answer(const std::string& request) const {
  const std::vector<std::string> words = absl::StrSplit(request.substr(0, request.find('\n')), ' ');
  const bool wants_body = words[0] != "HEAD";
  const auto answer = [&](const char* status, const std::string& type, const std::string& body) {
    return HttpHeaders(status, type, body.size()) + (wants_body ? body : "");
  };
  const auto refuse = [&](const char* status) {
    return answer(status, "text/plain",
                  absl::StrCat(status, "; ask for GET ", pages_.front().path, "\n"));
  };
  if (words.size() != 3 || !words[2].starts_with("HTTP/1.")) return refuse("400 Bad Request");
  if (words[0] != "GET" && words[0] != "HEAD") return refuse("405 Method Not Allowed");
  const auto page = std::ranges::find(pages_, words[1].substr(0, words[1].find('?')), &Page::path);
  if (page == pages_.end()) return refuse("404 Not Found");
  const absl::StatusOr<std::string> body = page->render();
  if (body.ok()) return answer("200 OK", page->content_type, *body);
  return answer("503 Service Unavailable", "text/plain",
                absl::StrCat(body.status().message(), "\n"));
}

}  // namespace rdmad::rpc
