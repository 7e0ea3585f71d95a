// Markup that can be made only from our own literals and from escaped text.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/support/record.h"

namespace rdmad::cli {

class Html {
 public:
  using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

  Html() = default;
  // These two are implicit, so that text is escaped wherever it is given.
  Html(const std::string& text)  // NOLINT(google-explicit-constructor)
      : markup_(absl::StrReplaceAll(
            Printable(text),
            {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}})) {}
  Html(const char* text) : Html(std::string(text)) {}  // NOLINT(google-explicit-constructor)

  // Attributes with no value are left out.
  static Html Tag(const char* name, Attributes attributes, const Html& content = {}) {
    Html tag;
    absl::StrAppend(&tag.markup_, "<", name);
    for (const auto& [key, value] : attributes) {
      if (!value.empty()) absl::StrAppend(&tag.markup_, " ", key, "=\"", Html(value).markup_, "\"");
    }
    absl::StrAppend(&tag.markup_, ">", content.markup_, "</", name, ">");
    return tag;
  }
  static Html Tag(const char* name, const Html& content) { return Tag(name, {}, content); }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) { return std::move(first += second); }

  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

}  // namespace rdmad::cli
