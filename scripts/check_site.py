"""Check a built site's links, anchors and figures. It reads files only, and never the network."""

import json
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors = {""}
        self.links: list[str] = []
        #: Each image's address and alt text.
        self.images: list[tuple[str, str]] = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self.anchors.add(given.get("id", ""))
        self.links += [given[name] for name in ("href", "src", "action") if name in given]
        if tag == "img":
            self.images.append((given.get("src", ""), given.get("alt", "")))


def faults_of_page(path: Path, pages: dict[Path, Page], site: Path) -> Iterator[str]:
    for link in pages[path].links:
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            continue
        target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
        if not (target.is_relative_to(site) and target.is_file()):
            yield f"{link} is no file of the site"
        elif target in pages and unquote(parts.fragment) not in pages[target].anchors:
            yield f"{link} has no such anchor"
    for address, alt in pages[path].images:
        if not alt or alt == address:  # Sphinx falls back on the address
            yield f"{address} has no alt text"


def count_figures(notebook: Path) -> int:
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    bundles = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    return sum(any(kind.startswith("image/") for kind in bundle) for bundle in bundles)


def faults(site: Path, notebooks: Path) -> Iterator[str]:
    site = site.resolve()
    pages = {path: Page(path) for path in sorted(site.rglob("*.html"))}
    if site / "index.html" not in pages:
        yield "index.html: the page is missing"
    for path in pages:
        for fault in faults_of_page(path, pages, site):
            yield f"{path.relative_to(site)}: {fault}"
    for notebook in sorted(notebooks.glob("*.ipynb")):
        name = f"notebooks/{notebook.stem}.html"
        if (page := pages.get(site / name)) is None:
            yield f"{name}: the page is missing"
        elif len(page.images) < (stored := count_figures(notebook)):
            yield f"{name}: it shows {len(page.images)} of the notebook's {stored} figures"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: check_site.py FOLDER")
    if found := list(faults(Path(sys.argv[1]), NOTEBOOKS)):
        sys.exit("\n".join(found))
    print(f"Every link, anchor and figure is in place. Open {sys.argv[1]}/index.html")
