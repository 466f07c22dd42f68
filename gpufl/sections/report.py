"""What a section is given to make its tables: the summary, a number of rows, and labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, Generic, TypeVar

from gpufl.model.names.short_names import short_names
from gpufl.model.summary import Core
from gpufl.model.table import NAME, Column, KernelLink, first_rows
from gpufl.model.wording import clip

_Keys = TypeVar("_Keys", bound=Core, covariant=True)
_Item = TypeVar("_Item")


class Report(Generic[_Keys]):
    """A summary that is being shown, with `top` rows in each table, or all of them if it is 0."""

    def __init__(self, summary: _Keys, top: int) -> None:
        self.summary: Final = summary
        self.top = top
        self._several_processes = len({each["process"] for each in summary["time"] or ()}) > 1
        # A gap can end at a kernel that a filter leaves out, so those have names too.
        named = (*summary["kernels"], *summary["filtered_out_kernels"])
        self.short_names = {each["name"]: each["short_name"] for each in named}
        self.kernel_index = {each["name"]: at for at, each in enumerate(summary["kernels"])}
        self.passes = {name for each in summary["processes"] for name in each["passes"]}

    def first(self, items: Sequence[_Item] | None) -> tuple[Sequence[_Item], int]:
        """Return the items that a table has room for, and the number that it leaves out."""
        return first_rows(items, self.top)

    def short(self, name: str) -> str:
        """Return the short name of a kernel, a copy or a fill."""
        return clip(self.short_names.get(name) or short_names([name])[name])

    def name_column(
        self,
        heading: str,
        names: Sequence[str],
        *,
        elastic: bool = False,
        optional: bool = False,
    ) -> Column:
        """Return a column of kernels, copies or fills, given their full names.

        Unless it is `elastic`, a terminal drops optional columns rather than cut these names.
        """
        labels, links = map(self.short, names), map(KernelLink, names)
        return Column(heading, NAME, labels, links=links, elastic=elastic, optional=optional)

    def process(self, index: int) -> str:
        process = self.summary["processes"][index]
        return f"Process {process['pid']}" if process["rank"] is None else f"Rank {process['rank']}"

    def of_process(self, index: int, label: str) -> str:
        """Return the label of a device or a graph, with the process if there are several."""
        return f"{self.process(index)}, {label}" if self._several_processes else label

    def device(self, process: int, device: int) -> str:
        return self.of_process(process, f"GPU {device}")
