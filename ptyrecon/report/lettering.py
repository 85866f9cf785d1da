"""Text in pictures."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SMALL_PX = 12
TEXT_PX = 14
TITLE_PX = 17
MIN_PX = 8


@cache
def _font(size_px: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has no µ or Å. This is matplotlib's, found without its slow import."""
    package = find_spec("matplotlib")
    assert package and package.origin
    path = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(str(path), size_px)


def width_px(text: str, size_px: int = TEXT_PX) -> int:
    return round(_font(size_px).getlength(text))


def write(
    picture: Image.Image,
    place_px: tuple[float, float],
    text: str,
    anchor: str,
    size_px: int = TEXT_PX,
    colour: str = "black",
) -> None:
    """`anchor` is Pillow's: l, m or r along the line, and then a, m or d across it."""
    x, y = map(round, place_px)
    ImageDraw.Draw(picture).text((x, y), text, colour, _font(size_px), anchor)


def write_centred(picture: Image.Image, place_px: tuple[float, float], text: str, size_px: int) -> None:
    """Below that place; or moved aside, and then made smaller, as far as it must be to fit the picture."""
    while size_px > MIN_PX and width_px(text, size_px) > picture.width:
        size_px -= 1
    half_px = width_px(text, size_px) / 2
    x = min(max(place_px[0], half_px), picture.width - half_px)
    write(picture, (x, place_px[1]), text, "ma", size_px)


def write_upwards(picture: Image.Image, left_px: int, middle_px: int, text: str) -> None:
    strip = Image.new("L", (width_px(text) + 2, TEXT_PX + 4))
    write(strip, (1, 0), text, "la", colour="white")
    picture.paste("black", (left_px, middle_px - strip.width // 2), strip.rotate(90, expand=True))
