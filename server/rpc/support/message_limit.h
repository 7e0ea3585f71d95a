// A client that cannot read the answer to a batch would not know which of its items took effect.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace rdmad::rpc {

// What a gRPC client receives by default.
inline constexpr size_t kMaxMessageBytes = size_t{4} << 20;

// If the response is too large, shortens `*text_of(result)` in each result that takes more than its
// share. The middle goes, because an error starts with its cause and ends with its remedy.
template <typename Response, typename TextOf>
void FitInOneMessage(Response& response, TextOf text_of) {
  constexpr size_t kFramingBytes = 4;  // A result's tag and length.
  constexpr std::string_view kGap = "...";
  if (response.ByteSizeLong() <= kMaxMessageBytes) return;
  const size_t share = kMaxMessageBytes / response.results_size() - kFramingBytes;
  for (auto& result : *response.mutable_results()) {
    const size_t bytes = result.ByteSizeLong();
    if (bytes <= share) continue;
    std::string& text = *text_of(result);
    const size_t cut = std::min(bytes - share + kGap.size(), text.size());
    text.replace((text.size() - cut) / 2, cut, kGap);
  }
}

}  // namespace rdmad::rpc
