"""The frame of a report: one file that needs no server and no other file."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any

from ptyrecon.io.files import replace_text
from ptyrecon.io.folder import REPORT_NAME
from ptyrecon.io.provenance import provenance_text
from ptyrecon.report.wording import printable

RELOAD_S = 2
_RELOADING = f'<meta http-equiv="refresh" content="{RELOAD_S}">'
_STYLE = """
body{font:16px/1.45 system-ui,sans-serif;margin:0 auto;padding:1rem;max-width:72rem;
color:#1c2430;background:#fff}
h1{font-size:1.5rem;margin:0}h1+p{margin:0 0 .8rem}
h2{font-size:1.15rem;margin:2rem 0 .6rem;border-bottom:1px solid #ccd3dc}
h1,li,td,pre{overflow-wrap:anywhere}pre{white-space:pre-wrap;background:#f3f5f8;padding:.8rem;font-size:.85rem}
.verdict{padding:.4rem 1rem;border-left:.4rem solid #b45309;background:#fef6e7}
.good{border-color:#15803d;background:#edf9f0}.bad{border-color:#b91c1c;background:#fdeeee}
.verdict li{margin:.4rem 0}.verdict ul{padding-left:1.1rem}
.tiles{display:grid;gap:1rem;grid-template-columns:repeat(auto-fill,minmax(min(var(--side),100%),1fr))}
figure{margin:0}figcaption{font-size:.9rem}.frame{position:relative}img{display:block;width:100%}
.bar{position:absolute;right:.9rem;bottom:.6rem;display:flex;justify-content:center;
font-size:.75rem;background:#fff;box-shadow:0 0 0 .3rem #fff;border-top:4px solid #000}
.bar b{font-weight:400;color:#000;background:#fff;padding:0 .3rem;white-space:nowrap}
.line{position:absolute;background:#f59e0b;--place:calc((var(--at) + .5)/var(--lines)*100%)}
.level{inset:var(--place) 0 auto;height:1px}.upright{inset:0 auto 0 var(--place);width:1px}
.section{height:10rem;image-rendering:pixelated;background-size:100% calc(var(--lines)*100%);
background-position-y:calc(var(--at)/max(1,var(--lines) - 1)*100%)}input{width:100%;margin:.5rem 0}
small{font-size:.8rem;color:#566070;overflow-wrap:anywhere}details{margin-top:2rem}summary{cursor:pointer}
.legend{display:flex;gap:.5rem;align-items:center;font-size:.8rem}
.legend i{flex:1;height:.6rem;outline:1px solid #ccd3dc}
table{border-collapse:collapse;align-self:start}
th,td{text-align:left;padding:.1rem .8rem .1rem 0;vertical-align:top}
th{font-weight:400;color:#566070}caption{text-align:left;font-weight:600}.marked{background:#fef6e7}
"""
_KINDS = {"sound": "good", "wrong": "bad", "diverged": "bad", "failed": "bad"}


def as_text(value: object) -> str:
    return escape(printable(value))


def banner(kind: str, headline: str, facts: Iterable[str], warnings: Iterable[tuple[str, str]]) -> str:
    """`kind` is a verdict or a status, and `warnings` are codes with their messages."""
    items = "".join(f"<li><code>{as_text(code)}</code>: {as_text(text)}</li>" for code, text in warnings)
    listed = f"<ul>{items}</ul>" if items else ""
    paragraph = f"<p><strong>{as_text(headline)}</strong> {as_text(' '.join(facts))}</p>"
    return f'<div class="verdict {_KINDS.get(kind, "")}">{paragraph}{listed}</div>'


def section(title: str, side_rem: int, tiles: Iterable[str]) -> str:
    """Nothing, if there are no tiles."""
    joined = "\n".join(tiles)
    return joined and f'<h2>{title}</h2><div class="tiles" style="--side:{side_rem}rem">{joined}</div>'


def table(caption: str, values: Mapping[str, Any]) -> str:
    rows = "".join(
        f"<tr><th>{as_text(key)}</th><td>{as_text(each)}</td></tr>" for key, each in values.items()
    )
    return f"<table><caption>{caption}</caption>{rows}</table>" if values else ""


def design_details(design_text: str) -> str:
    heading = "<summary>The design, with all that the run chose</summary>"
    return f"<details>{heading}<pre>{as_text(design_text)}</pre></details>"


def write_page(
    folder: Path, name: str, provenance: Mapping[str, str], parts: Iterable[str], reloads: bool
) -> None:
    head = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        _RELOADING if reloads else "",
        f"<title>{as_text(name)}: ptyrecon</title><style>{_STYLE}</style></head>",
        f"<body><h1>{as_text(name)}</h1>",
        f"<p><small>{as_text(provenance_text(provenance))}</small></p>",
    ]
    replace_text(folder / REPORT_NAME, "\n".join(filter(None, [*head, *parts, "</body></html>\n"])))
