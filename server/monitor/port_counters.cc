#include "server/monitor/port_counters.h"

#include <fstream>
#include <system_error>

#include "absl/strings/numbers.h"

namespace rdmad::monitor {
namespace {

std::map<std::string, uint64_t> ReadNumbers(const std::filesystem::path& folder) {
  std::map<std::string, uint64_t> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    std::ifstream stream(file->path());
    std::string line;
    uint64_t number = 0;
    if (std::getline(stream, line) && absl::SimpleAtoi(line, &number)) {
      numbers[file->path().filename()] = number;
    }
  }
  return numbers;
}

}  // namespace

PortCounters ReadPortCounters(const std::filesystem::path& port) {
  PortCounters counters{ReadNumbers(port / "counters"), ReadNumbers(port / "hw_counters")};
  counters.driver.erase("lifespan");  // A setting: for how long the kernel caches the others.
  return counters;
}

}  // namespace rdmad::monitor
