"""Write docs/options.md from the options' one declaration."""

from itertools import groupby
from pathlib import Path

from plboost.options import DECLARED

PAGE = Path(__file__).resolve().parents[1] / "docs" / "options.md"
HEAD = """# Options

<!-- Written by ci/write_options.py from plboost/options/__init__.py. -->

The keyword arguments of `fit` and `dataset`. Passing None is the same as leaving one out. Where XGBoost has the
option, it has XGBoost's meaning.
"""


def page() -> str:
    lines = [HEAD]
    for group, options in groupby(DECLARED.items(), lambda item: item[1].group):
        lines += [f"## {group}", "", "| Option | Default | Meaning | Values |", "|---|---|---|---|"]
        for name, option in options:
            default = "" if option.default is None else f"`{option.default!r}`"
            lines.append(
                f"| `{name}` | {default} | {option.description} | {option.check.expected if option.check else ''} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
