"""The manual's pages and their code blocks."""

import linecache
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
GUIDES = [page for page in PAGES if page.startswith("docs/guides/")]


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def code(page, language):
    """The page's blocks in that language, joined."""
    return "".join(text for kind, text in blocks(page) if kind == language)


def execute(text, name, scope):
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name  # so that it has a source
    exec(compile(text, name, "exec"), scope)


def run_python(page):
    execute(code(page, "python"), f"<{page}>", {"__name__": "example"})


def follow(page):
    """Do what a reader would, in order, but for installing."""
    scope = {"__name__": "example"}
    for number, (language, text) in enumerate(blocks(page)):
        if language == "python":
            execute(text, f"<{page}, block {number}>", scope)
        else:
            subprocess.run(["bash", "-exc", re.sub(r"(?m)^pip install.*", "", text)], check=True)


if __name__ == "__main__":
    follow(sys.argv[1])
