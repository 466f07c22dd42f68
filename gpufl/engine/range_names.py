"""The names of ranges: those that --range selects, and those that share a row of the report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpufl.engine.arrow_columns import once_per_capture
from gpufl.errors import UsageError
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.model.names.numbered_names import WILDCARD, NumberedNames
from gpufl.model.names.patterns import compile_pattern


@once_per_capture
def numbered_names(whole: StoredCapture) -> NumberedNames:
    """Groups the whole capture's texts, so that all ranks and all filters agree."""
    return NumberedNames(whole.texts)


class RangeNames:
    """A name is known by its code, which is its index in the capture's texts."""

    def __init__(self, whole: StoredCapture, patterns: Sequence[str | re.Pattern[str]]) -> None:
        self._whole, self.patterns = whole, patterns

    @cached_property
    def matching(self) -> Array:
        """Marks the names that any pattern selects. Raises UsageError for a bad pattern."""
        marks = np.zeros(len(self._whole.texts), np.bool_)
        for pattern in self.patterns:
            marks[self._selected_by(pattern)] = True
        return marks

    def _selected_by(self, pattern: str | re.Pattern[str]) -> Array | list[int]:
        texts, numbered = self._whole.texts, numbered_names(self._whole)
        name = pattern if isinstance(pattern, str) else None
        if name and WILDCARD in name and name in numbered.by_label:
            return np.flatnonzero(numbered.group_of == numbered.by_label[name])
        exact = [texts.index(name)] if name and name in texts else []
        # As a regular expression, `step 1` would also select `step 10` to `step 19`.
        if exact and numbered.is_grouped(exact[0]):
            return exact
        try:
            search = compile_pattern(pattern, f"--range {str(pattern)[:40]!r}").search
        except UsageError:
            if exact:
                return exact
            raise
        return exact + [code for code, text in enumerate(texts) if search(text)]

    @cached_property
    def _alone(self) -> Array:
        """Marks the groups of which just one name is selected, so that it shows as itself."""
        groups = numbered_names(self._whole).group_of
        marks: Array = np.bincount(groups[self.matching], minlength=len(groups))[groups] == 1
        return marks

    @cached_property
    def row_of(self) -> Array:
        """For each name, the code that stands for its row in the report."""
        return np.where(
            self._alone, np.arange(len(self._alone)), numbered_names(self._whole).group_of
        )

    def label(self, code: int) -> str:
        """Returns what the report calls the row of this name."""
        if self._alone[code]:
            return self._whole.texts[code]
        return numbered_names(self._whole).label(code)
