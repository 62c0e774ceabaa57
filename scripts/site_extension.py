"""The Sphinx extension behind `make site`: navigation, C++ cells, alt text and formulas."""

import html
import importlib
import json
import re
import shutil
from typing import Any

from docutils import nodes
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path as Outline
from matplotlib.textpath import TextPath
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

_LOG = logging.getLogger(__name__)
_CPP_CELL = re.compile(r"%%(cpp|cuda|writefile\s.*\.(cpp|cu|cuh|h))\b")
_PNG = "image/png"
_EM = 100  # drawing units


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Append the contents to the home page, so that README.md itself stays plain Markdown."""
    if name != app.config.root_doc:
        return

    def pages_in(folder: str) -> list[str]:
        return sorted(page for page in app.env.found_docs if page.rpartition("/")[0] == folder)

    # The manual follows the README's table, and ends with any page that the table lacks.
    listed = re.findall(r"^\| *\[.*?\]\((docs/[^)]+)\.md\)", source[0], re.MULTILINE)
    parts = {
        "Lessons": pages_in("notebooks"),
        "Manual": list(dict.fromkeys(listed + pages_in("docs"))),
        "Examples": pages_in("examples"),
        "API reference": pages_in("docs/api"),
    }
    for caption, pages in parts.items():
        lines = ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```", ""]
        source[0] += "\n".join(lines)


def add_index_page(app: Sphinx, failure: Exception | None) -> None:
    if failure is None:
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def highlight_cpp_cells(app: Sphinx, doctree: nodes.document) -> None:
    for block in doctree.findall(nodes.literal_block):
        if _CPP_CELL.match(block.astext()):
            block["language"] = "cuda" if "cuda" in block.astext().split("\n")[0] else "cpp"


def describe_figures(app: Sphinx, doctree: nodes.document) -> None:
    """Give each stored figure its alt text, which MyST-NB leaves behind."""
    source = app.env.doc2path(app.env.docname)
    if source.suffix != ".ipynb":
        return
    cells = json.loads(source.read_text(encoding="utf-8"))["cells"]
    for cell in doctree.findall(nodes.container):
        if cell.get("nb_element") == "cell_code":
            outputs = cells[cell["cell_index"]]["outputs"]
            figures = [output for output in outputs if _PNG in output.get("data", {})]
            images = [
                node for node in cell.findall(nodes.image) if node.parent["mime_type"] == _PNG
            ]
            for image, figure in zip(images, figures, strict=True):
                image["alt"] = figure["metadata"].get(_PNG, {}).get("alt", "")


def require_public_names(app: Sphinx, env: BuildEnvironment) -> None:
    """autodoc silently leaves out a name that has no docstring."""
    python = env.domains.python_domain
    for module in python.modules:
        for name in importlib.import_module(module).__all__:
            if f"{module}.{name}" not in python.objects:
                _LOG.warning("%s.%s is not in the API reference: give it a docstring", module, name)


def hide_private_parameters(app: Sphinx, *details: Any) -> tuple[str | None, str | None]:
    *_, signature, returned = details
    return signature and re.sub(r", _\w+: [^=]*= \w+", "", signature), returned


def formula_as_svg(tex: str) -> str:
    """Draw a formula in the text's colour and on its baseline, so that no script is needed."""
    font = FontProperties(math_fontfamily="cm", family="cmr10")
    outline = TextPath((0, 0), f"${' '.join(tex.split())}$", size=_EM, prop=font)
    letters = {Outline.MOVETO: "M", Outline.LINETO: "L", Outline.CURVE3: "Q", Outline.CURVE4: "C"}
    steps = "".join(
        letters[code] + " ".join(f"{x:.1f} {-y:.1f}" for x, y in points.reshape(-1, 2))
        for points, code in outline.iter_segments(simplify=False)
        if code in letters
    )
    box = outline.get_extents().padded(_EM / 25)
    return (
        f'<svg class="formula" role="img" aria-label="{html.escape(tex)}" '
        f'viewBox="{box.x0:.1f} {-box.y1:.1f} {box.width:.1f} {box.height:.1f}" '
        f'style="width: {box.width / _EM:.3f}em; vertical-align: {box.y0 / _EM:.3f}em">'
        f'<path fill="currentColor" d="{steps}"/></svg>'
    )


def write_formula(writer: HTML5Translator, node: nodes.Element) -> None:
    try:
        if isinstance(node, nodes.math_block):
            svg = formula_as_svg(re.sub(r"\\frac\b", r"\\dfrac", node.astext()))
            writer.body.append(f'<div class="math">{svg}</div>')
        else:
            writer.body.append(formula_as_svg(node.astext()))
    except ValueError as error:
        _LOG.warning("matplotlib cannot draw this: %s", error, location=node)
    raise nodes.SkipNode


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", add_navigation)
    app.connect("doctree-read", highlight_cpp_cells)
    app.connect("doctree-read", describe_figures)
    app.connect("env-check-consistency", require_public_names)
    app.connect("autodoc-process-signature", hide_private_parameters)
    app.connect("build-finished", add_index_page)
    app.add_html_math_renderer("svg", (write_formula, None), (write_formula, None))
    return {"parallel_read_safe": True}
