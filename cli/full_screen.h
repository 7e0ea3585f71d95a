#pragma once

#include <termios.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace rdmad::cli {

// The terminal, taken over until this is destroyed. One at a time.
class FullScreen {
 public:
  struct Size {
    size_t rows;
    size_t columns;
  };
  struct Line {
    std::string text;  // Printable, and no wider than the screen.
    bool inverse = false;
  };

  // Whether standard output is a terminal that can move its cursor.
  static bool Available();

  // Writes to the eventfd `redraw` whenever the size changes.
  explicit FullScreen(int redraw);
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen();

  static Size size();
  static absl::Status Draw(const std::vector<Line>& lines);

  // Where keys arrive, one by one; -1 if standard input is no terminal.
  int keys() const;

 private:
  std::optional<termios> saved_;
};

}  // namespace rdmad::cli
