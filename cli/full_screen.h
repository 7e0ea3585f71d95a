#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

struct screen;  // ncurses's. Its header has macros that would clash with our names.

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

  // Null unless standard output is a terminal that can move its cursor.
  static std::unique_ptr<FullScreen> Open();

  explicit FullScreen(screen* terminal);
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen();

  static Size size();
  static void Draw(const std::vector<Line>& lines);
  // It does not wait, and also takes up a change of size.
  static bool QuitWasPressed();

 private:
  screen* const terminal_;
};

}  // namespace rdmad::cli
