"""The manual's pages and their code blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def code(page, language):
    """The page's blocks in that language, joined."""
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE))


def run_python(page):
    exec(compile(code(page, "python"), page, "exec"), {"__name__": "example"})
