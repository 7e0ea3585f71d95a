#include "server/rpc/directory_location.h"

#include <sys/un.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::rpc {

absl::StatusOr<DirectoryLocation> ParseDirectoryLocation(const std::string& where) {
  using Kind = DirectoryLocation::Kind;
  const std::string text(absl::StripAsciiWhitespace(where));
  if (text.empty()) return DirectoryLocation{};
  const size_t colon = text.find(':');
  const std::string rest = colon == std::string::npos ? "" : text.substr(colon + 1);
  if (rest.empty() || absl::StartsWithIgnoreCase(text, "http:") ||
      absl::StartsWithIgnoreCase(text, "https:")) {
    return absl::UnimplementedError(absl::StrCat(
        "--directory ", Quote(where), " is not supported; give unix:RUN_DIR/admin.sock or ",
        "HOST:PORT of the daemon that holds the directory, or etcd:URL, or leave the flag out to "
        "hold it here"));
  }
  if (absl::StartsWithIgnoreCase(text, "etcd:")) return DirectoryLocation{Kind::kEtcd, rest};
  if (!absl::StartsWithIgnoreCase(text, "unix:")) {
    RDMAD_ASSIGN_OR_RETURN(tls::HostPort address, tls::ParseHostPort("--directory", text));
    return DirectoryLocation{.kind = Kind::kTcp, .address = std::move(address)};
  }
  const std::string path = std::filesystem::path(rest).lexically_normal();
  if (path.size() >= sizeof(sockaddr_un::sun_path)) {
    return absl::OutOfRangeError(
        absl::StrCat("--directory ", Quote(where), " is too long for a Unix socket; use a path of ",
                     "at most ", sizeof(sockaddr_un::sun_path) - 1, " bytes"));
  }
  return DirectoryLocation{Kind::kSocket, path};
}

}  // namespace rdmad::rpc
