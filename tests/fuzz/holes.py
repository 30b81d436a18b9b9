"""Which lines of the passes and the code generator a campaign does not reach."""

import sys
from collections import Counter
from pathlib import Path

import coverage

import ge

_PACKAGE = Path(ge.__file__).parent
_MEASURED = [_PACKAGE / "codegen", _PACKAGE / "passes"]
_MOST_FILES = 20


def measuring_python(data):
    """A command that runs a module as Python does, and leaves its coverage beside the file `data`."""
    return (
        sys.executable,
        "-m",
        "coverage",
        "run",
        "-p",
        f"--data-file={data}",
        f"--source={','.join(map(str, _MEASURED))}",
    )


def report(data):
    """Combine what the workers left into `data`. Gives the totals by folder, and the files with the largest holes."""
    measured = coverage.Coverage(data)
    measured.combine()
    measured.save()
    lines, missed, holes = Counter(), Counter(), []
    for path in sorted(path for folder in _MEASURED for path in folder.rglob("*.py")):
        _, statements, _, missing, ranges = measured.analysis2(str(path))
        name = path.relative_to(_PACKAGE.parent)
        holes.append((len(missing), f"{len(missing):5} {name}: {ranges[:80]}"))
        for folder in ("ge/codegen and ge/passes", *map(str, name.parents[-4:-2])):
            lines[folder] += len(statements)
            missed[folder] += len(missing)
    totals = [f"{1 - missed[name] / count:6.1%} of {count:5} lines in {name}" for name, count in sorted(lines.items())]
    return "\n".join([*totals, "The most lines missed:", *(text for _, text in sorted(holes)[: -_MOST_FILES - 1 : -1])])
