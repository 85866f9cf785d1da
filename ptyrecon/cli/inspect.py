"""ptyrecon inspect"""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ptyrecon.cli.options import set_option
from ptyrecon.io.files import naming, refuse_inputs_among, replacing_together, write_text, writing_into
from ptyrecon.messages import InputError
from ptyrecon.report.wording import printable

if TYPE_CHECKING:
    from ptyrecon.inspection.survey import Survey

Writer = Callable[[Path], None]


@contextmanager
def _reading_quietly() -> Iterator[None]:
    from ptyrecon.report.display import Display

    try:
        with closing(Display(verbosity=1)) as display:
            display.setLevel(logging.WARNING)  # the facts that are printed say the rest
            yield
    except InputError as error:
        raise InputError(
            f"{error.key}: {error}" if error.key not in (None, "data.file") else str(error)
        ) from None


def _look_writers(found: "Survey", picture: Path | None, arrays: Path | None) -> dict[Path, Writer]:
    from ptyrecon.inspection.led_picture import write_led_picture
    from ptyrecon.inspection.picture import write_arrays, write_picture
    from ptyrecon.inspection.quick_looks import QuickLooks, quick_looks
    from ptyrecon.inspection.stand_ins import open_for_a_look

    if found.brightness:
        if arrays:
            raise InputError("--quick-look is for diffraction patterns. For these images, use --picture.")
        return {picture: partial(write_led_picture, found.brightness, found.leds)} if picture else {}
    looks: QuickLooks | str
    try:
        with _reading_quietly():
            looks = quick_looks(open_for_a_look(found.draft))
    except InputError as error:
        if arrays:
            raise
        looks = f"No quick looks: {printable(error)}"
    writers: dict[Path, Writer] = {}
    if arrays and isinstance(looks, QuickLooks):
        writers[arrays] = partial(write_arrays, looks)
    if picture:
        writers[picture] = partial(write_picture, found.mean_frame, looks)
    return writers


def _write_all_or_none(writers: dict[Path, Writer]) -> None:
    with ExitStack() as stack:
        for path in writers:
            stack.enter_context(writing_into(path.parent))
        partials = stack.enter_context(replacing_together(list(writers)))
        for (path, write), partial_path in zip(writers.items(), partials, strict=True):
            with naming(path):
                write(partial_path)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE", type=click.Path(path_type=Path))
@click.option("--write-design", metavar="NAME", help="Write NAME.hpar.yaml, a first design for the file.")
@click.option(
    "--picture",
    type=click.Path(path_type=Path),
    metavar="PNG",
    help="Save the mean pattern and the quick looks as a picture.",
)
@click.option(
    "--quick-look",
    type=click.Path(path_type=Path),
    metavar="H5",
    help="Save bright field, dark field, centre of mass, DPC and parallax as arrays.",
)
@set_option
@click.option("--overwrite", is_flag=True, help="Replace the files that it writes, if they exist.")
def inspect(
    files: tuple[Path, ...],
    write_design: str | None,
    picture: Path | None,
    quick_look: Path | None,
    assignments: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Show what a scan's file holds, and what a design must add to it.

    FILE may be a folder of numbered files, a wildcard, or a design NAME.hpar.yaml.
    """
    from ptyrecon.design.paths import DESIGN_SUFFIX, named_files, wildcard_for

    file = files[0] if len(files) == 1 else wildcard_for(files)
    design = Path(write_design.removesuffix(DESIGN_SUFFIX) + DESIGN_SUFFIX) if write_design else None
    if design and design.exists() and not overwrite:
        raise InputError(f"{design} exists. Choose another name, or add --overwrite.")
    if picture and picture.suffix.lower() != ".png":
        raise InputError(f"--picture {picture} must end in .png.")
    if picture and picture.exists() and not overwrite:
        from ptyrecon.io.own_files import is_own_picture

        if not is_own_picture(picture):
            raise InputError(f"{picture} exists. Choose another name, or add --overwrite.")
    refuse_inputs_among(filter(None, (design, picture, quick_look)), {"": file}, "Choose another name.")
    if quick_look and quick_look.exists() and not overwrite:
        from ptyrecon.io.own_files import is_own_quick_look

        if not is_own_quick_look(quick_look):
            raise InputError(f"{quick_look} exists. Choose another name, or add --overwrite.")

    from ptyrecon.inspection.guesses import data_of
    from ptyrecon.inspection.survey import survey

    with _reading_quietly():
        found = survey(file, assignments)
    inputs = named_files({"data": data_of(found.draft).model_dump(exclude_none=True)})
    refuse_inputs_among(filter(None, (design, picture, quick_look)), inputs, "Choose another name.")
    lines = [("file", str(file)), *found.facts.items()]
    lines += [("note", note) for note in found.notes]
    lines += [("guessed", f"{key}: {what}") for key, what in found.draft.guessed.items()]
    lines += [("missing", f"{key}: {what}") for key, what in found.draft.missing.items()]
    for label, text in (*lines, *(("problem", problem) for problem in found.problems)):
        if text:
            click.echo(f"{label:16}" + printable(text).replace("\n", "\n" + " " * 16))
    writers = _look_writers(found, picture, quick_look) if picture or quick_look else {}
    if design:
        heading = [
            f"{label}: {text}"
            for label, text in lines[1:]
            if text and label not in ("arrays", "guessed", "missing")
        ]
        writers[design] = partial(write_text, text=found.draft.text(design.parent, heading))
    _write_all_or_none(writers)
    for path in filter(None, (quick_look, picture)):
        click.echo(f"Wrote {printable(path)}.")
    if design:
        first = "Fill in what it marks, then" if found.draft.missing else "Next:"
        name = shlex.quote(str(design).removesuffix(DESIGN_SUFFIX))
        click.echo(printable(f"Wrote {design}. {first} ptyrecon train --design {name}"))
