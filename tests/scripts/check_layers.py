"""Reads the includes of the C and C++ files that it is given, and fails if one breaks the layers.

Every target has the same include path, so the compiler would let most such includes pass.
"""

import re
import sys
from pathlib import Path

COMMON = ("common/",)
DEVICES = (*COMMON, "dataplane/device/")
# What the files of each folder may include. The longest folder that matches decides.
ALLOWED = {
    "common/": COMMON,
    "common/doctor/": DEVICES,
    "dataplane/": (*COMMON, "dataplane/"),
    "dataplane/device/": DEVICES,
    "dataplane/transport/": ("common/base/", "dataplane/transport/"),
    "sdk/": (*COMMON, "sdk/"),
    "cli/": (*DEVICES, "dataplane/probe/", "sdk/", "cli/"),
    "server/": (*COMMON, "dataplane/", "server/"),
    "server/gateway/": (*COMMON, "sdk/core/", "server/"),
}
INCLUDE = re.compile(r'#\s*include\s*["<]((?:\.\.|cli|common|dataplane|sdk|server|tests)/[^">]+)')


def breaches(path: str) -> list[str]:
    folder = max(filter(path.startswith, ALLOWED), key=len, default=None)
    if folder is None:
        return []
    return [f"{path}:{number}: includes {match[1]}, but {folder} may include only "
            f"{', '.join(ALLOWED[folder])}; move what both need into common/"
            for number, line in enumerate(Path(path).read_text().splitlines(), 1)
            if (match := INCLUDE.match(line)) and not match[1].startswith(ALLOWED[folder])]


if __name__ == "__main__":
    sys.exit("\n".join(each for path in sys.argv[1:] for each in breaches(path)) or None)
