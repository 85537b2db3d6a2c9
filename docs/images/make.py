"""Take the README's pictures from a real run. Needs `chromium` on the PATH.

Usage: make.py
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from rich.ansi import AnsiDecoder
from rich.console import Console
from rich.terminal_theme import MONOKAI

COMMAND = "compare sklearn:diabetes --out runs/diabetes"
COLUMNS = 100
FLAGS = [
    "--headless", "--hide-scrollbars", "--force-device-scale-factor=1.5", "--disable-gpu",
    "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", *["--no-sandbox"] * (os.geteuid() == 0),
]  # fmt: skip
PAGE = """<meta charset="utf-8"><body style="margin: 0; background: {background}">
<pre style="margin: 0; padding: 20px; color: {foreground}; font: 14px/20px 'DejaVu Sans Mono'">
{code}</pre>"""


def photograph(page, name, width, height):
    picture = Path(__file__).resolve().parent / name
    with tempfile.TemporaryDirectory() as profile:
        # The window is taller than the page that it shows.
        size = [f"--window-size={width},{height + 200}", f"--user-data-dir={profile}"]
        words = ["chromium", *FLAGS, *size, f"--screenshot={picture}", page.as_uri()]
        subprocess.run(words, check=True, capture_output=True)
    shown = Image.open(picture).convert("RGB").crop((0, 0, 1.5 * width, 1.5 * height))
    shown.save(picture, optimize=True)


with tempfile.TemporaryDirectory() as folder:
    printed = subprocess.run(
        [sys.executable, "-m", "fitjax", *COMMAND.split()],
        cwd=folder,
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)},
        check=True,
        capture_output=True,
        text=True,
    ).stdout
    lines = list(AnsiDecoder().decode(f"$ fitjax {COMMAND}\n{printed}"))
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(*lines, sep="\n")
    terminal = Path(folder, "terminal.html")
    console.save_html(terminal, theme=MONOKAI, code_format=PAGE, inline_styles=True)
    photograph(terminal, "terminal.png", 885, 40 + 20 * len(lines))
    photograph(Path(folder, "runs/diabetes/report.html"), "report.png", 1020, 975)
