#include "common/os/cpus.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"

namespace rdmad::os {

absl::StatusOr<std::vector<int>> ParseCpuList(const std::string& text) {
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(
        absl::StrCat("CPU list ", Quote(text), " ", why, "; write it like 3 or 0,2-3"));
  };
  std::vector<int> cpus;
  for (absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::vector<absl::string_view> ends = absl::StrSplit(item, absl::MaxSplits('-', 1));
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
        first > last) {
      return refuse("is not a list of numbers and rising ranges");
    }
    if (last >= CPU_SETSIZE)
      return refuse(absl::StrCat("names CPU ", last, ", which does not exist"));
    for (int cpu = first; cpu <= last; ++cpu) {
      if (std::count(cpus.begin(), cpus.end(), cpu) != 0)
        return refuse(absl::StrCat("repeats CPU ", cpu));
      cpus.push_back(cpu);
    }
  }
  if (cpus.empty()) return refuse("is empty");
  return cpus;
}

std::vector<int> AllowedCpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<int> CpusOfNumaNode(int node) {
  std::string list;
  std::ifstream(absl::StrCat("/sys/devices/system/node/node", node, "/cpulist")) >> list;
  return ParseCpuList(list).value_or(std::vector<int>{});
}

absl::Status PinThread(std::thread::native_handle_type thread, int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  const int error = pthread_setaffinity_np(thread, sizeof set, &set);
  if (error == 0) return absl::OkStatus();
  if (error != EINVAL) return absl::ErrnoToStatus(error, absl::StrCat("cannot pin to CPU ", cpu));
  return absl::InvalidArgumentError(
      absl::StrCat("CPU ", cpu, " does not exist or is not available to this process; choose from ",
                   absl::StrJoin(AllowedCpus(), ",")));
}

}  // namespace rdmad::os
