"""manuals.py BIN OUTPUT writes the man pages, from the --help of the programs in BIN and docs/."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES = ("rdmad", 8), ("rdmad.toml", 5), ("rdmactl", 1)


def escape(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "\\(ga")


class Help:
    """What a command prints for --help. `sections` has a list of (term, meaning) for each title."""

    def __init__(self, program: Path, *words: str) -> None:
        self.program, self.words = program, words
        text = subprocess.check_output([program, *words, "--help"], text=True,
                                       env={"RDMAD_RUN_DIR": "/run/rdmad"})
        # That default is the name of the host that builds the page.
        text = re.sub(r"(--node .*or else ).*", r"\1the host name", text)
        summary, self.usage, rest = re.split(r"^Usage: (.*)\n", text, maxsplit=1, flags=re.M)
        self.summary = " ".join(summary.split())
        self.sections = {
            title: [(term, " ".join(meaning.split())) for term, meaning
                    in re.findall(r"^  (\S+(?: \S+)*)(.*(?:\n   .*)*)", body, re.M)]
            for title, body in re.findall(r"^(\S.*):\n((?:  .*\n)+)", rest, re.M)}

    def terms(self, *titles: str) -> str:
        return "".join(f".TP\n\\fB{escape(term)}\\fR\n{escape(meaning)}\n"
                       for title in titles for term, meaning in self.sections.get(title, [])
                       if term != "-h,--help" or not self.words)

    def commands(self) -> Iterator["Help"]:
        for name, _ in self.sections.get("Subcommands", []):
            command = Help(self.program, *self.words, name.split(",")[0])
            yield command
            yield from command.commands()

    def opening(self) -> str:
        return (f".SH SYNOPSIS\n{escape(self.usage)}\n.SH DESCRIPTION\n{escape(self.summary)}\n"
                f".SH OPTIONS\n{self.terms('Options', 'Global options')}")


def from_docs(name: str, section: str = "") -> str:
    """A page under docs/, or one of its sections, as roff."""
    text = (DOCS / name).read_text()
    if section:
        [text] = re.findall(rf"^## {section}\n.*?(?=^## |\Z)", text, re.M | re.S)
    text = re.sub(r"\A# .*", "## Description", text)
    text = re.sub(r"^## (.*)", lambda title: "# " + title[1].upper(), text, flags=re.M)
    text = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", text)
    return subprocess.check_output(["lowdown", "-Tman", "--out-no-smarty"], input=text, text=True)


def describe_commands(root: Help) -> str:
    return ".SH COMMANDS\n" + "".join(
        f".SS {escape(command.usage)}\n{escape(command.summary)}\n"
        + command.terms(*(title for title in command.sections
                          if title not in ("Global options", "Subcommands")))
        for command in root.commands())


def main(programs: Path, output: Path) -> None:
    version = subprocess.check_output([programs / "rdmad", "--version"], text=True).strip()
    rdmactl = Help(programs / "rdmactl")
    texts = {
        "rdmad": "serve this host's RDMA devices to applications\n"
        + Help(programs / "rdmad").opening() + from_docs("daemon.md", "As a service")
        + from_docs("reliability.md", "Trust") + from_docs("reliability.md", "Quotas"),
        "rdmad.toml": "the config file of rdmad\n" + from_docs("config.md"),
        "rdmactl": "control and test the RDMA daemon\n" + rdmactl.opening()
        + from_docs("cli.md", "Conventions") + describe_commands(rdmactl)}
    for name, section in PAGES:
        others = ", ".join(f"\\fB{other}\\fR({number})" for other, number in PAGES if other != name)
        page = output / f"man{section}/{name}.{section}"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(f"'\\\" t\n.TH {name.upper()} {section} \"\" \"{version}\"\n.nh\n.ad l\n"
                        f".SH NAME\n{name} \\- {texts[name]}.SH SEE ALSO\n{others}, and the "
                        "manual in /usr/share/doc/rdmad.\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
