"""Build the README and docs/ into a site with a search box, in build/site. A broken link is an error."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from mkdocs.__main__ import cli

ROOT = Path(__file__).resolve().parent.parent
SITE = ROOT / "build" / "site"
SETTINGS = """\
site_name: typedtensor
docs_dir: pages
use_directory_urls: false
theme: {name: material, font: false, features: [content.code.copy, search.highlight]}
validation: {anchors: warn, omitted_files: warn}
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc: {permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}
"""


def listed(index: str) -> list[dict[str, object]]:
    """The pages in a page's table of contents, whose rows begin with a link."""
    rows = re.findall(r"^\| \[`?(.+?)`?\]\((\S+\.md)\)", (ROOT / index).read_text(encoding="utf-8"), re.MULTILINE)
    pages = ((title, (Path(index).parent / path).as_posix()) for title, path in rows)
    return [{title: [path, *listed(path)] if path == "docs/reference.md" else path} for title, path in pages]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # The pages keep their places, so that the links between them and to the examples hold.
        pages, settings = Path(scratch, "pages"), Path(scratch, "mkdocs.yml")
        for folder in ("docs", "examples"):
            shutil.copytree(ROOT / folder, pages / folder, ignore=shutil.ignore_patterns("__pycache__", "data"))
        for file in ("README.md", "LICENSE"):
            shutil.copy(ROOT / file, pages)
        for page in pages.rglob("*.md"):
            page.write_bytes(page.read_bytes().replace(b"```python notest", b"```python"))
        contents = json.dumps([{"Home": "README.md"}, *listed("README.md")])
        settings.write_text(f"{SETTINGS}nav: {contents}\n")
        cli(["build", "--strict", "--config-file", str(settings), "--site-dir", str(SITE)])


if __name__ == "__main__":
    main()
