"""Annotated source and SASS, as text."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

from rich.text import Text

from gpufl.model.verdict import counted
from gpufl.model.wording import printable, share, short_names
from gpufl.reporters import listing_remarks as remarks
from gpufl.reporters.listing_remarks import WAITS_TOLD, location
from gpufl.reporters.listing_table import CodeTable, Measured, Row
from gpufl.reporters.picks import source_lines
from gpufl.reporters.text import overview
from gpufl.reporters.text.layout import make_console
from gpufl.reporters.text.table import Report
from gpufl.sections.samples.totals import FEW_SAMPLES

Listing = dict[str, Any]

_HOTTEST = 5
_CONTEXT = 2
_LONGEST_COLD_STRETCH = 6  # that is shown, since it would hardly be shorter left out


def write_annotated(
    summary: dict[str, Any], listings: Sequence[Listing], stream: TextIO, top: int
) -> None:
    """The listings, between the verdict on the capture and its processes."""
    console = make_console(stream)
    report = Report(summary, top, console.width)
    console.print(*overview.heading(report), sep="\n", soft_wrap=True)
    titles = {each["name"]: printable(each["short_name"]) for each in summary["kernels"]}
    write_listings(listings, stream, top, titles)
    console.print(*overview.ending(report), sep="\n", soft_wrap=True)


def write_listings(
    listings: Sequence[Listing], stream: TextIO, top: int, titles: Mapping[str, str] | None = None
) -> None:
    """Shows `top` listings, each with what surrounds its `top` hottest lines and instructions.

    With 0, shows everything. `titles` has the names that tell each kernel from the whole capture's.
    """
    console = make_console(stream)
    shown = listings[: top or None]
    names = titles or short_names(list(dict.fromkeys(each["name"] for each in shown)))
    versions = Counter(each["name"] for each in listings)
    for listing in shown:
        cubin = f", cubin {listing['cubin_crc']:08x}" if versions[listing["name"]] > 1 else ""
        for text in _Page(listing, console.width, top).texts(names[listing["name"]] + cubin):
            console.print(text, soft_wrap=True)
    if more := len(listings) - len(shown):
        advice = "narrow --kernel, or add --top 0"
        console.print(Text(f"\nand {counted(more, 'more kernel')}: {advice}", "dim"))


def _remarks(texts: Iterable[str], style: str = "cyan") -> Iterator[Row]:
    return (Row(None, "", f"  {text}", style) for text in texts)


def _excesses(measured: Measured) -> Iterator[Row]:
    return _remarks(remarks.excesses(measured))


class _Page:
    def __init__(self, listing: Listing, width: int, top: int) -> None:
        self._listing, self._top = listing, top
        self._instructions = {each["offset"]: each for each in listing["instructions"]}
        self._table = CodeTable(listing, width, whole_lines=not top)
        self._weight, self._whole = self._table.weight, self._table.weight(listing)
        self._lines = source_lines(listing)

    def texts(self, title: str) -> Iterator[Text]:
        yield Text()
        yield from self._table.wrapped(f"Kernel {title}", "bold")
        yield from self._table.wrapped(self._account(), "")
        if self._listing["note"]:
            yield from self._table.wrapped(f"! {printable(self._listing['note'])}", "yellow")
        hot_lines = self._hottest(self._lines)
        hot_code = self._hottest(self._instructions.values())
        if hot_lines:
            yield from self._table.texts("Hottest lines", "#", self._leading_lines(hot_lines))
        elif any(each["sass"] for each in hot_code):
            yield from self._table.texts(
                "Hottest instructions", "Offset", self._leading_code(hot_code)
            )
        hot = {(each["file"], each["line"]) for each in hot_lines}
        for file in self._listing["files"]:
            warm = {each["line"] for each in file["lines"] if (file["file"], each["line"]) in hot}
            if (warm or not self._top) and any(each["text"] for each in file["lines"]):
                rows = self._source(file["lines"], warm)
                yield from self._table.texts(f"Source {printable(file['file'])}", "Line", rows)
        disassembled = any(each["sass"] for each in self._instructions.values())
        title = "SASS" if disassembled else "Counts by offset"
        yield from self._table.texts(title, "Offset", self._code(hot_code))

    def _account(self) -> str:
        samples, executed = self._listing["samples"], self._listing["inst_executed"]
        parts = []
        if samples is not None:
            few = " (too few to rank by)" if 0 < samples < FEW_SAMPLES else ""
            parts.append(counted(samples, "sample") + few)
        if executed is not None:
            parts.append(f"{counted(executed, 'warp instruction')} executed")
        lineless = sum(
            self._weight(each) for each in self._instructions.values() if not each["line"]
        )
        if self._lines and lineless:
            parts.append(f"{share(lineless, self._whole)} in code that has no line")
        return ", ".join(parts)

    def _hottest(self, candidates: Iterable[Measured]) -> list[Measured]:
        ranked = sorted(filter(self._weight, candidates), key=self._weight, reverse=True)
        return ranked[: self._top or None]

    def _leading_lines(self, hot: list[Measured]) -> Iterator[Row]:
        for rank, line in enumerate(hot[:_HOTTEST], 1):
            yield Row(line, str(rank), f"{location(line)}  {(line['text'] or '').strip()}")
            yield from _excesses(line)
            place = line["file"], line["line"]
            own = (e for e in self._instructions.values() if (e["file"], e["line"]) == place)
            if worst := max(own, key=self._weight, default=None):
                yield from self._causes(worst)

    def _leading_code(self, hot: list[Measured]) -> Iterator[Row]:
        for each in hot[:_HOTTEST]:
            yield Row(each, f"{each['offset']:04x}", each["sass"] or "")
            yield from _excesses(each)
            yield from self._causes(each)

    def _causes(self, instruction: Measured) -> Iterator[Row]:
        yield from _remarks(remarks.inlined_at(instruction), "dim")
        yield from self._waits(instruction)

    def _awaited(self, instruction: Measured) -> list[Measured]:
        return remarks.awaited(instruction, self._instructions)

    def _waits(self, instruction: Measured) -> Iterator[Row]:
        return _remarks(remarks.waits(self._awaited(instruction)))

    def _stretches(
        self, entries: Sequence[Measured], hot: Iterable[int]
    ) -> Iterator[tuple[bool, list[Measured]]]:
        """Runs of `entries`, and whether each is to be shown. `hot` are indices."""
        near = {index + step for index in hot for step in range(-_CONTEXT, _CONTEXT + 1)}
        for warm, run in itertools.groupby(enumerate(entries), lambda pair: pair[0] in near):
            stretch = [entry for _, entry in run]
            yield warm or not self._top or len(stretch) <= _LONGEST_COLD_STRETCH, stretch

    def _left_out(self, stretch: list[Measured], what: str) -> Row:
        part = share(sum(map(self._weight, stretch)), self._whole)
        return Row(None, "...", f"{what}, {part}", "dim")

    def _source(self, lines: list[Measured], warm: set[int]) -> Iterator[Row]:
        texts = {each["line"]: (each["text"] or "").expandtabs(4).rstrip() for each in lines}
        margin = min((len(t) - len(t.lstrip(" ")) for t in texts.values() if t), default=0)
        hot = (index for index, each in enumerate(lines) if each["line"] in warm)
        previous = None
        for shown, stretch in self._stretches(lines, hot):
            if not shown:
                first, last, previous = stretch[0]["line"], stretch[-1]["line"], None
                yield self._left_out(stretch, f"lines {first} to {last}")
                continue
            for each in stretch:
                if previous and each["line"] > previous + 1:
                    yield Row(None, "...", "", "dim")
                yield Row(each, str(previous := each["line"]), texts[each["line"]][margin:])

    def _code(self, hot: list[Measured]) -> Iterator[Row]:
        telling = [each for each in hot if self._weight(each) >= self._whole / 100]
        awaited = (load for each in telling for load in self._awaited(each)[:WAITS_TOLD])
        offsets = {each["offset"] for each in itertools.chain(hot, awaited)}
        explained = {each["offset"] for each in telling}
        instructions = list(self._instructions.values())
        indices = (index for index, each in enumerate(instructions) if each["offset"] in offsets)
        texts = {(each["file"], each["line"]): each["text"] or "" for each in self._lines}
        previous = None
        for shown, stretch in self._stretches(instructions, indices):
            if not shown:
                previous = None
                yield self._left_out(stretch, counted(len(stretch), "instruction"))
                continue
            for each in stretch:
                if each["label"]:
                    yield Row(None, "", f"{each['label']}:")
                place = each["file"], each["line"]
                if place != previous and (each["line"] or previous):
                    where = location(each) if each["line"] else "no line"
                    yield Row(None, "", f"// {where}  {texts.get(place, '').strip()}", "green", 1)
                previous = place if each["line"] else None
                yield Row(each, f"{each['offset']:04x}", f"  {each['sass'] or ''}")
                waits = self._waits(each) if each["offset"] in explained else ()
                for remark in itertools.chain(_excesses(each), waits):
                    yield remark._replace(code=f"  {remark.code}")
