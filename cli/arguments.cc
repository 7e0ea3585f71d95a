#include "cli/arguments.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cli/support/input.h"
#include "cli/support/numbers.h"
#include "cli/support/output.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::cli {

absl::StatusOr<v1::ObjectRef> ParseReference(const std::string& text) {
  constexpr std::string_view kHandle = "handle=";
  v1::ObjectRef reference;
  if (text.starts_with(kHandle)) {
    RDMAD_ASSIGN_OR_RETURN(const uint64_t handle, ParseNumber(text.substr(kHandle.size())));
    reference.set_handle(handle);
  } else {
    RDMAD_RETURN_IF_ERROR(ValidateName("name", text));
    reference.set_name(text);
  }
  return reference;
}

absl::Status ValidateDeviceName(const std::string& name) {
  if (std::all_of(name.begin(), name.end(), absl::ascii_isprint)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no device ", Quote(name), "; take a name from `rdmactl devices`"));
}

absl::StatusOr<std::vector<NamedAddress>> ReadAddressList(const std::string& path, Names names) {
  constexpr size_t kMaxMebibytes = 256;  // A full vector, with long lines.
  return ParseFile(path, kMaxMebibytes,
                   [names](std::string_view text) { return ParseAddressList(text, names); });
}

void FailureNotes::Add(const std::string& item, const absl::Status& status) {
  constexpr size_t kMaxNotes = 20;
  if (++count_ <= kMaxNotes) Note(absl::StrCat(item, ": ", status.message()));
}

}  // namespace rdmad::cli
