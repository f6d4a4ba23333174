"""The README's picture shows what the checker finds today."""

from xml.etree import ElementTree

import pytest

pytest.importorskip("rich")

from scripts import draw_shapes


def words(svg):
    return "".join("".join(each.itertext()) for each in ElementTree.fromstring(svg).findall(".//{*}text")).split()


@pytest.mark.slow
def test_the_picture_is_fresh():
    drawn = draw_shapes.PICTURE.read_text(encoding="utf-8")
    assert words(drawn) == words(draw_shapes.picture()), "run `python scripts/draw_shapes.py`"
