#include "cli/top_screen.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace rdmad::cli {
namespace {

using ScreenLines = std::vector<std::string>;

// Three digits and a decimal prefix.
std::string Scaled(double value) {
  if (value < 999.5) return absl::StrFormat("%.*f", value > 0 && value < 9.95 ? 1 : 0, value);
  const char* prefix = "kMGTPE";
  for (value /= 1000; value >= 999.5 && prefix[1] != '\0'; value /= 1000) ++prefix;
  return absl::StrFormat("%.*f%c", value < 9.995 ? 2 : value < 99.95 ? 1 : 0, value, *prefix);
}

std::string RateCells(const v1::Activity::Rates& rates) {
  return absl::StrFormat(" %6s %6s %6s %6s", Scaled(rates.sent_per_second()),
                         Scaled(rates.received_per_second()), Scaled(rates.bytes_sent_per_second()),
                         Scaled(rates.bytes_received_per_second()));
}

constexpr char kRateHeadings[] = "   TX/s   RX/s  TXB/s  RXB/s";

std::string Padded(const std::string& text, size_t columns) {
  std::string cell = FitText(text, columns);
  cell.resize(columns, ' ');
  return cell;
}

ScreenLines HostLines(const v1::Activity& activity) {
  const uint64_t up = activity.uptime_seconds();
  const std::string& problem = activity.directory_problem();
  ScreenLines lines{absl::StrFormat(
      "%s  up %d:%02d:%02d  endpoints %d  directory %s", activity.node(), up / 3600, up / 60 % 60,
      up % 60, activity.endpoint_count(), problem.empty() ? "up" : "DOWN: " + problem)};
  for (const v1::Activity::Port& port : activity.ports()) {
    lines.push_back(absl::StrFormat("port %s  %s  MTU %d  flaps %d", port.name(),
                                    port.up() ? "up" : "DOWN", port.mtu(), port.flaps()));
  }
  return lines;
}

ScreenLines EngineLines(const v1::Activity& activity, size_t columns) {
  constexpr size_t kBar = 16;
  const bool bars = columns >= 80;
  ScreenLines lines{absl::StrCat("ENGINE CPU  WORK  SPIN SLEEP", kRateHeadings, "  QPS",
                                 bars ? " # work, . spin" : "")};
  for (const v1::Activity::Engine& engine : activity.engines()) {
    const auto cells = [](double share) { return std::lround(std::clamp(share, 0.0, 1.0) * kBar); };
    std::string bar(cells(engine.working()), '#');
    bar.resize(cells(engine.working() + engine.spinning()), '.');
    lines.push_back(absl::StrFormat("%-6d %3d %4.0f%% %4.0f%% %4.0f%%%s %4d%s", engine.index(),
                                    engine.cpu(), 100 * engine.working(), 100 * engine.spinning(),
                                    100 * engine.sleeping(), RateCells(engine.rates()),
                                    engine.queue_pairs(),
                                    bars ? " [" + Padded(bar, kBar) + "]" : ""));
  }
  return lines;
}

std::string ReasonLine(std::string line,
                       const google::protobuf::RepeatedPtrField<v1::Activity::Reason>& reasons) {
  if (reasons.empty()) return line + "  none";
  for (const v1::Activity::Reason& reason : reasons) {
    absl::StrAppend(&line, "  ", reason.reason(), " ", Scaled(reason.per_second()), "/s (",
                    reason.total(), ")");
  }
  return line;
}

ScreenLines EndpointLines(const v1::Activity& activity, size_t columns) {
  constexpr size_t kFigures = sizeof kRateHeadings - 1 + 12;
  const size_t room = std::max(columns, kFigures + 12) - kFigures;
  size_t name = 8;
  size_t owner = 5;
  for (const v1::Activity::Endpoint& endpoint : activity.endpoints()) {
    name = std::max(name, endpoint.name().size());
    owner = std::max(owner, endpoint.owner().size());
  }
  const bool owners = room >= 30;
  name = std::min(name, owners ? room - 1 - std::min<size_t>(owner, 14) : room);
  const auto names = [&](const std::string& first, const std::string& second) {
    return Padded(first, name) +
           (owners ? " " + Padded(second, std::min(owner, room - 1 - name)) : "");
  };
  const auto full = [](uint32_t used, uint32_t depth) {
    return depth != 0 ? std::ceil(100.0 * used / depth) : 0;
  };
  ScreenLines lines{absl::StrCat(names("ENDPOINT", "OWNER"), kRateHeadings, " SENDQ RECVQ")};
  for (const v1::Activity::Endpoint& endpoint : activity.endpoints()) {
    lines.push_back(
        absl::StrFormat("%s%s %4.0f%% %4.0f%%", names(endpoint.name(), endpoint.owner()),
                        RateCells(endpoint.rates()), full(endpoint.sends(), endpoint.send_depth()),
                        full(endpoint.receives(), endpoint.receive_depth())));
  }
  return lines;
}

}  // namespace

std::string FitText(const std::string& text, size_t columns) {
  std::string safe;
  for (const char letter : text) {
    safe +=
        letter >= ' ' && letter <= '~' ? std::string(1, letter) : absl::CHexEscape({&letter, 1});
  }
  if (safe.size() > columns) {
    safe.resize(columns);
    if (columns != 0) safe.back() = '>';
  }
  return safe;
}

bool IsTableHeading(const std::string& line) {
  return line.starts_with("ENGINE CPU ") || line.starts_with("ENDPOINT ");
}

std::vector<std::string> LayOutActivity(const v1::Activity& activity, size_t rows, size_t columns) {
  std::vector<ScreenLines> parts{
      HostLines(activity),
      EngineLines(activity, columns),
      {ReasonLine("drops ", activity.drops()), ReasonLine("stalls", activity.stalls())},
      EndpointLines(activity, columns)};
  const size_t gap = rows >= 20 ? 1 : 0;
  // Each part has two lines, if it can, before the others grow to what they want.
  size_t spare = rows - std::min(rows, 2 * parts.size() + gap * (parts.size() - 1));
  ScreenLines lines;
  for (const ScreenLines& part : parts) {
    const size_t shown = std::min(part.size(), 2 + (&part == &parts.back() ? spare : spare / 2));
    spare -= shown - std::min<size_t>(shown, 2);
    if (gap != 0 && !lines.empty()) lines.emplace_back();
    for (size_t i = 0; i < shown; ++i) lines.push_back(FitText(part[i], columns));
  }
  lines.resize(std::min(lines.size(), rows));
  return lines;
}

}  // namespace rdmad::cli
