#pragma once

#include <functional>
#include <vector>

#include "common/base/archive.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"
#include "common/os/mapping.h"

namespace rdmad::os {

// An archive that carries descriptors too.
class Snapshot : public Archive {
 public:
  // It may take the descriptors that have been saved since it last did.
  using Sink = std::function<absl::Status(std::vector<Descriptor>&)>;

  // Without a sink, the process would need room for a second copy of all its descriptors.
  explicit Snapshot(Sink sink = nullptr) : sink_(std::move(sink)) {}
  Snapshot(Mapping saved, std::vector<Descriptor> files)
      : Archive(saved.bytes()), mapping_(std::move(saved)), files_(std::move(files)) {}

  // It may be invalid. Saving takes a copy, since its owner may close it meanwhile.
  void File(Descriptor& file) {
    if (!Value(file.valid()) || !ok()) return;
    if (!loading()) {
      if (!files_.emplace_back(Descriptor::Copy(file.get())).valid())
        Fail(std::string(LastError("cannot copy a descriptor").message()));
      Value(file_count_++);
      if (sink_ == nullptr || !ok()) return;
      if (const absl::Status taken = sink_(files_); !taken.ok()) Fail(std::string(taken.message()));
    } else if (const size_t index = Value(size_t{0}); index < files_.size()) {
      file = std::move(files_[index]);
    } else {
      Fail("the snapshot lacks a descriptor");
    }
  }
  const std::vector<Descriptor>& files() const { return files_; }
  size_t file_count() const { return file_count_; }  // With those that the sink has taken.

  absl::Status status() const { return ok() ? absl::OkStatus() : absl::DataLossError(problem()); }

 private:
  Mapping mapping_;
  std::vector<Descriptor> files_;
  size_t file_count_ = 0;
  Sink sink_;
};

}  // namespace rdmad::os
