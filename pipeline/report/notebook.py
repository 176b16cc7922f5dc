"""Showing progress and results in a cell of a Jupyter notebook."""

import contextlib
import io
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from pipeline.report.cost import cost_lines
from pipeline.report.formatting import number, plain
from pipeline.report.found import answer
from pipeline.report.results import ColumnsAndRows, Gathered, campaign_table, comparison_table
from pipeline.report.terminal import MAX_ROWS, say, show_reasons, unfinished_lines

MAX_NEWS = 8  # The latest lines, below the tables of a sweep that is running.

# The class keeps a notebook from reading text between dollar signs as a formula.
_TEMPLATE = """<div class="tex2jax_ignore mathjax_ignore">
{%- for block in blocks %}
{%- if block is string %}
<pre style="white-space: pre-wrap">{{ block | text }}</pre>
{%- else %}
<table><thead><tr>{% for column in block[0] %}<th>{{ column | text }}</th>{% endfor %}</tr></thead><tbody>
{%- for row in block[1] %}
<tr>{% for cell in row %}<td>{{ cell | text }}</td>{% endfor %}</tr>
{%- endfor %}
</tbody></table>
{%- endif %}
{%- endfor %}
</div>"""
_environment = jinja2.Environment(autoescape=True)
_environment.filters["text"] = lambda value: plain(number(value))
_template = _environment.from_string(_TEMPLATE)
_printed: dict[str, int] = {}  # By answer, the cell that last printed it and so need not display it again.


def is_in_kernel() -> bool:
    """Whether a notebook is running this. A plain IPython in a terminal has no kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _this_cell() -> int:
    """The number of the cell that is running, or 0 outside a notebook."""
    return int(sys.modules["IPython"].get_ipython().execution_count) if is_in_kernel() else 0


def _html(blocks: Iterable[str | ColumnsAndRows]) -> str:
    return _template.render(blocks=[block for block in blocks if block])


def results_html(gathered: Gathered, folder: Path) -> str:
    """The answer, the tables of the settings and the campaigns, the cost, and why any campaign is not done."""
    text = answer(gathered.summary, in_python=True)
    blocks: list[str | ColumnsAndRows] = [] if _printed.get(text) == _this_cell() else [text]
    tables = {"campaigns": campaign_table(gathered)}
    if len(gathered.comparison["groups"]) < len(gathered.results):
        tables = {"settings": comparison_table(gathered.comparison)} | tables
    for name, (columns, rows) in tables.items():
        blocks.append((columns, rows[:MAX_ROWS]))
        if len(rows) > MAX_ROWS:
            blocks.append(f"These are the first {MAX_ROWS} of {len(rows)} {name}.")
    blocks.append("\n".join(cost_lines(gathered.cost)))
    blocks.append("\n".join(unfinished_lines(gathered.results)).strip())
    return _html([*blocks, f"Results: {folder}"])


def show_outcome(gathered: Gathered) -> None:
    """The rest is left to `Results`, which displays itself."""
    text = answer(gathered.summary, in_python=True)
    say(text)
    _printed[text] = _this_cell()
    show_reasons(gathered.results)


class _News(io.TextIOBase):
    """Keeps the last lines that any thread has printed."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=MAX_NEWS)
        self._unfinished = ""
        self._lock = threading.Lock()

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            self._lines.extend(filter(None, lines))
        return len(text)

    def latest(self) -> str:
        with self._lock:
            return "\n".join(self._lines)


@contextlib.contextmanager
def live_cell() -> Iterator[Callable[[list[ColumnsAndRows]], None]]:
    """Give a function that draws tables, always in the same output of the cell. What is printed goes below them."""
    news = _News()
    output = sys.modules["IPython.display"].display(_bundle([], "Starting."), raw=True, display_id=True)
    drawn: Mapping[str, str] = {}

    def draw(tables: list[ColumnsAndRows]) -> None:
        nonlocal drawn
        if (bundle := _bundle(tables, news.latest())) != drawn:
            output.update(bundle, raw=True)
            drawn = bundle

    with contextlib.redirect_stdout(news):
        yield draw


def _bundle(tables: list[ColumnsAndRows], news: str) -> dict[str, Any]:
    return {"text/html": _html([*(table for table in tables if table[1]), news]), "text/plain": news}
