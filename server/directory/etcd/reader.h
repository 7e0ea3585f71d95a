// Turns what etcd holds into members. Anybody may have written it.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "server/directory/directory.h"
#include "server/directory/etcd/record.h"
#include "server/directory/etcd/wire.pb.h"

namespace rdmad::etcd {

// Safe from any thread.
class Reader {
 public:
  explicit Reader(const Keys& keys) : keys_(keys) {}

  // For a foreign or newer record it gives FAILED_PRECONDITION, and logs that once.
  absl::StatusOr<directory::Member> Read(const wire::KeyValue& stored);

  // Logs the first message about each subject, for a bounded number of subjects.
  void WarnOnce(const std::string& subject, const std::string& message);

 private:
  const Keys& keys_;
  std::mutex mutex_;
  std::set<size_t> warned_;  // Hashes, since a foreign key can be long.
};

// The requests that read a group's members in pages, all at the revision of the first.
class Pager {
 public:
  Pager(const Keys& keys, const std::string& group, const std::string& after);

  // For the next page, of at most `wanted` keys.
  const wire::RangeRequest& Request(size_t wanted = SIZE_MAX);
  // False if that was the last page.
  bool Advance(const wire::RangeResponse& page);

  int64_t revision() const { return request_.revision(); }

 private:
  wire::RangeRequest request_;
  size_t page_size_ = 2000;
};

}  // namespace rdmad::etcd
