"""Random Python from templates, and running it.

In a template, a capital letter between angle brackets is replaced by one of its own templates. A bar is a line break,
and each > after it an indent.
"""

import hashlib
import linecache
import re
import textwrap
from types import SimpleNamespace

from tests.trace.state import twins

_SLOT = re.compile(r"<([A-Z])>")


class Grammar:
    """`rules` has templates by letter. Those of `terms` get brackets, and at `depth` only those of `last` are used."""

    def __init__(self, rules, terms, last, depth=3):
        self._choices = {name: [item.strip() for item in re.split(r"; |\n", text)] for name, text in rules.items()}
        self._terms, self._last, self._depth = terms, set(last), depth

    def expanded(self, draws, name, depth=0):
        choices = self._choices[name]
        if depth >= self._depth:
            choices = [item for item in choices if set(_SLOT.findall(item)) <= self._last] or choices
        text = self.filled(draws, draws.choice(choices), depth + 1)
        return f"({text})" if name in self._terms and " " in text else text

    def filled(self, draws, template, depth=0):
        lines = []
        for line in template.split("|"):
            text = _SLOT.sub(lambda slot: self.expanded(draws, slot[1], depth), line.lstrip(">"))
            lines.append(textwrap.indent(text, "    " * (len(line) - len(line.lstrip(">")))))
        return "\n".join(lines)


class Script(SimpleNamespace):
    """The `source` of a module, and whatever else its check needs to know."""

    def __str__(self):
        facts = {name: value for name, value in vars(self).items() if name != "source"}
        return f"{self.source}\n# {facts}"

    def module(self):
        """The globals of a new copy of the module, whose source ge can find."""
        file = f"<case {hashlib.sha256(self.source.encode()).hexdigest()[:12]}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(keepends=True), file
        names = {"__name__": "test_generated", "outcome": twins.outcome}
        exec(compile(self.source, file, "exec", dont_inherit=True), names)
        return names
