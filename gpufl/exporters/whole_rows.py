"""A selection for exports, in which a row that is kept keeps its measured times."""

from __future__ import annotations

from collections.abc import Collection

import pyarrow as pa

from gpufl.engine.selection import SelectedCapture


class WholeRows(SelectedCapture):
    """Only the tables in `clipped` are cut at the ends of the selected period."""

    def __init__(self, view: SelectedCapture, clipped: Collection[str] = ()) -> None:
        super().__init__(view.whole, view.selection)
        self._view, self._clipped = view, clipped

    def table(self, name: str) -> pa.Table:
        if name in self._clipped or not self.selection.by_time:
            return self._view.table(name)
        if name not in self._tables:
            self._tables[name] = self.whole.table(name).filter(pa.array(self._view.kept(name)))
        return self._tables[name]
