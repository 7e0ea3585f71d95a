#include "cli/full_screen.h"

#include <unistd.h>

#define NCURSES_NOMACROS
#include <curses.h>

namespace rdmad::cli {

std::unique_ptr<FullScreen> FullScreen::Open() {
  SCREEN* terminal = isatty(STDOUT_FILENO) != 0 ? newterm(nullptr, stdout, stdin) : nullptr;
  if (terminal == nullptr) return nullptr;
  auto opened = std::make_unique<FullScreen>(terminal);
  return tigetstr("cup") != nullptr ? std::move(opened) : nullptr;
}

FullScreen::FullScreen(screen* terminal) : terminal_(terminal) {
  cbreak();
  noecho();
  nodelay(stdscr, true);
  curs_set(0);
}

FullScreen::~FullScreen() {
  endwin();
  delscreen(terminal_);
}

FullScreen::Size FullScreen::size() {
  return {static_cast<size_t>(LINES), static_cast<size_t>(COLS)};
}

void FullScreen::Draw(const std::vector<Line>& lines) {
  erase();
  for (int row = 0; const Line& line : lines) {
    attrset(line.inverse ? A_REVERSE : A_NORMAL);
    mvaddstr(row++, 0, line.text.c_str());
  }
  refresh();
}

bool FullScreen::QuitWasPressed() {
  const int key = getch();
  return key == 'q' || key == 'Q';
}

}  // namespace rdmad::cli
