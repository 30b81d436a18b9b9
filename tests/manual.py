"""The manual's pages and their code blocks."""

import linecache
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def code(page, language):
    """The page's blocks in that language, joined."""
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))


def run_python(page):
    text, name = code(page, "python"), f"<{page}>"
    linecache.cache[name] = (
        len(text),
        None,
        text.splitlines(keepends=True),
        name,
    )  # so that it has a source, as a file has
    exec(compile(text, name, "exec"), {"__name__": "example"})
