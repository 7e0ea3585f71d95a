#include "common/tls/authority.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"
#include "common/tls/format.h"
#include "common/tls/words.h"

namespace rdmad::tls {
namespace {

constexpr mode_t kSecret = 0600;
constexpr mode_t kPublic = 0644;

bool Exists(const std::string& path) {
  struct stat facts {};
  return lstat(path.c_str(), &facts) == 0;
}

absl::Status WriteError(const std::string& path) {
  const absl::Status error = os::LastError("cannot write " + Quote(path));
  return {error.code(), absl::StrCat(error.message(), "; name a folder that this user can write")};
}

// Makes it if need be, and keeps other writers out while the result lives.
absl::StatusOr<os::Descriptor> LockDirectory(const std::string& path) {
  const std::filesystem::path folder = path.substr(0, path.find_last_not_of('/') + 1);
  std::error_code seen_by_mkdir;
  std::filesystem::create_directories(folder.parent_path(), seen_by_mkdir);
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) return WriteError(path);
  os::Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory.valid()) return WriteError(path);
  flock(directory.get(), LOCK_EX);  // NFS has no such lock, and one writer needs none.
  return directory;
}

// Files that are all written before any takes its name, so a reader never sees part of one.
class Replacement {
 public:
  Replacement() = default;
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    for (const auto& [draft, path] : drafts_) unlink(draft.c_str());
  }

  absl::Status Add(const std::string& path, const std::string& text, mode_t mode) {
    struct stat old {};
    const bool replaces = stat(path.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) {
      return absl::FailedPreconditionError(Quote(path) + " is not a regular file; move it away");
    }
    std::string draft = path + ".XXXXXX";
    const os::Descriptor file(mkostemp(draft.data(), O_CLOEXEC));  // Starts as 0600.
    if (!file.valid()) return WriteError(path);
    drafts_.emplace_back(draft, path);
    // A daemon must still be able to read its key after root has renewed it.
    if (replaces && geteuid() == 0 && fchown(file.get(), old.st_uid, old.st_gid) != 0) {
      return WriteError(path);
    }
    errno = ENOSPC;  // What a short write means.
    if (write(file.get(), text.data(), text.size()) != std::ssize(text) ||
        fchmod(file.get(), mode) != 0 || fsync(file.get()) != 0) {
      return WriteError(path);
    }
    return absl::OkStatus();
  }

  absl::Status Commit(const os::Descriptor& directory) {
    for (const auto& [draft, path] : drafts_) {
      if (rename(draft.c_str(), path.c_str()) != 0) return WriteError(path);
    }
    drafts_.clear();
    fsync(directory.get());
    return absl::OkStatus();
  }

 private:
  std::vector<std::pair<std::string, std::string>> drafts_;
};

struct Authority {
  KeyPair signer;
  std::string bundle;  // All of its ca.crt.
};

absl::StatusOr<Authority> LoadAuthority(const std::string& directory) {
  const std::string key_path = directory + kAuthorityKeyFile;
  const std::string bundle_path = directory + kAuthoritiesFile;
  const absl::StatusOr<std::string> key_text = ReadPemFile(key_path);
  const absl::StatusOr<std::string> bundle_text = ReadPemFile(bundle_path);
  if (const absl::Status& read = (key_text.ok() ? bundle_text : key_text).status(); !read.ok()) {
    return absl::Status(read.code(),
                        absl::StrCat(read.message(),
                                     "; name the folder that `rdmactl cert init` made, and run as "
                                     "its owner"));
  }
  RDMAD_ASSIGN_OR_RETURN(Key key, ParseKey(Quote(key_path), *key_text));
  RDMAD_ASSIGN_OR_RETURN(auto certificates, ParseCertificates(Quote(bundle_path), *bundle_text));
  std::string bundle = ToPem(certificates);
  Certificate signer;
  for (Certificate& candidate : certificates) {
    if (X509_check_private_key(candidate.get(), key.get()) == 1 &&
        X509_check_ca(candidate.get()) != 0 &&
        (!signer || ValidUntil(*candidate) > ValidUntil(*signer))) {
      signer = std::move(candidate);
    }
  }
  ERR_clear_error();
  if (!signer) {
    return absl::FailedPreconditionError(absl::StrCat(Quote(key_path), " matches no authority in ",
                                                      Quote(bundle_path),
                                                      "; restore the two files as a pair"));
  }
  if (ValidUntil(*signer) <= absl::Now()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the authority in ", Quote(directory), " expired at ", TimeText(ValidUntil(*signer)),
        "; make another with `rdmactl cert init`, and issue every certificate again"));
  }
  return Authority{{std::move(signer), std::move(key)}, std::move(bundle)};
}

absl::StatusOr<std::string> ParseOrderedHost(const std::string& text) {
  const std::string wildcard = text.starts_with("*.") ? "*." : "";
  std::string host = NormalHost(text.substr(wildcard.size())).value_or("");
  if (host.empty() || (!wildcard.empty() && IsIpAddress(host))) {
    return absl::InvalidArgumentError(
        "host " + Quote(text) + " is not valid; give a host name or an IP address, with no port");
  }
  if (host == "0.0.0.0" || host == "::") {
    return absl::InvalidArgumentError(
        "host " + Quote(text) + " is only for listening; give the address that others connect to");
  }
  if (host.ends_with('.')) host.pop_back();
  return wildcard + host;
}

absl::StatusOr<std::vector<std::string>> OrderedHosts(const Order& order) {
  constexpr size_t kMaxHosts = 100;
  std::vector<std::string> hosts;
  for (const std::string& list : order.hosts) {
    std::vector<std::string> items =
        absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
    if (items.empty()) items = {list};  // Usually a shell variable that was not set.
    for (const std::string& item : items) {
      RDMAD_ASSIGN_OR_RETURN(std::string host, ParseOrderedHost(item));
      if (std::count(hosts.begin(), hosts.end(), host) == 0) hosts.push_back(std::move(host));
      if (hosts.size() > kMaxHosts) {
        return absl::InvalidArgumentError(absl::StrCat(
            "there are more than ", kMaxHosts, " hosts; give each node a certificate of its own"));
      }
    }
  }
  if (hosts.empty() && order.role == Role::kNode) {
    if (auto host = ParseOrderedHost(order.name); host.ok()) hosts.push_back(*std::move(host));
  }
  return hosts;
}

// The second test is for a ca.key that links to a tls.key, as with a Kubernetes issuer's secret.
bool HoldsAnAuthority(const std::string& directory, const EVP_PKEY& authority_key) {
  if (Exists(directory + kAuthorityKeyFile)) return true;
  const auto key = ParseKey("", ReadPemFile(directory + kKeyFile).value_or(""));
  return key.ok() && ToPem(**key) == ToPem(authority_key);
}

// None if the file is missing or damaged.
std::vector<Certificate> CertificatesIn(const std::string& path) {
  auto certificates = ParseCertificates("", ReadPemFile(path).value_or(""));
  return certificates.ok() ? *std::move(certificates) : std::vector<Certificate>();
}

}  // namespace

absl::Status InitAuthority(const std::string& directory, absl::Duration lifetime) {
  RDMAD_ASSIGN_OR_RETURN(const KeyPair authority, MakeAuthority(absl::Now() + lifetime));
  RDMAD_ASSIGN_OR_RETURN(const os::Descriptor lock, LockDirectory(directory));
  for (const char* name : {kAuthorityKeyFile, kAuthoritiesFile}) {
    if (Exists(directory + name)) {
      return absl::AlreadyExistsError(
          Quote(directory + name) +
          " already exists, and an authority is never overwritten; issue from it with `rdmactl "
          "cert issue`, or name another folder");
    }
  }
  Replacement files;
  RDMAD_RETURN_IF_ERROR(files.Add(directory + kAuthorityKeyFile, ToPem(*authority.key), kSecret));
  RDMAD_RETURN_IF_ERROR(
      files.Add(directory + kAuthoritiesFile, ToPem(*authority.certificate), kPublic));
  return files.Commit(lock);
}

absl::StatusOr<std::vector<std::string>> Issue(const std::string& authority_directory,
                                               const Order& order, const std::string& out) {
  RDMAD_RETURN_IF_ERROR(ValidateName("name", order.name));
  RDMAD_ASSIGN_OR_RETURN(const std::vector<std::string> hosts, OrderedHosts(order));
  RDMAD_ASSIGN_OR_RETURN(const Authority authority, LoadAuthority(authority_directory));
  const X509& signer = *authority.signer.certificate;

  std::vector<std::string> notes;
  Identity identity{order.name, order.role, absl::Now() + order.lifetime};
  if (identity.expires > ValidUntil(signer)) {
    identity.expires = ValidUntil(signer);
    notes.push_back("the certificate expires early, with its authority, at " +
                    TimeText(identity.expires));
  }
  if (order.role == Role::kNode && hosts.empty()) {
    notes.emplace_back("the name is no host name; give --host if others connect to this node");
  }
  RDMAD_ASSIGN_OR_RETURN(const KeyPair leaf, MakeLeaf(authority.signer, identity, hosts));

  RDMAD_ASSIGN_OR_RETURN(const os::Descriptor lock, LockDirectory(out));
  if (HoldsAnAuthority(out, *authority.signer.key)) {
    return absl::FailedPreconditionError(
        Quote(out) +
        " holds an authority's key, which must not travel with a certificate; give --out a folder "
        "of its own");
  }
  if (const auto old = CertificatesIn(out + kChainFile); !old.empty()) {
    for (const std::string& host : Hosts(*old[0])) {
      if (std::count(hosts.begin(), hosts.end(), host) != 0) continue;
      notes.push_back("the replaced certificate was also for the host " + Quote(host) +
                      "; to keep that, issue again with --host");
    }
  }
  Replacement files;
  const std::vector<Certificate> trusted = CertificatesIn(out + kAuthoritiesFile);
  if (std::none_of(trusted.begin(), trusted.end(),
                   [&](const Certificate& one) { return X509_cmp(one.get(), &signer) == 0; })) {
    if (!trusted.empty()) notes.emplace_back("ca.crt was replaced: it was another authority's");
    RDMAD_RETURN_IF_ERROR(files.Add(out + kAuthoritiesFile, authority.bundle, kPublic));
  }
  RDMAD_RETURN_IF_ERROR(files.Add(out + kKeyFile, ToPem(*leaf.key), kSecret));
  RDMAD_RETURN_IF_ERROR(files.Add(out + kChainFile, ToPem(*leaf.certificate), kPublic));
  RDMAD_RETURN_IF_ERROR(files.Commit(lock));
  return notes;
}

}  // namespace rdmad::tls
