"""The names of ranges: those that --range selects, and those that share a row of the report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpufl.errors import UsageError
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.model.names.numbered_names import WILDCARD, NumberedNames
from gpufl.model.names.patterns import compile_pattern


class RangeNames:
    """A name is given by its code, which is its index in the capture's texts."""

    def __init__(self, whole: StoredCapture, patterns: Sequence[str | re.Pattern[str]]) -> None:
        self._whole, self.patterns = whole, patterns

    @cached_property
    def _numbered(self) -> NumberedNames:
        """The whole capture's texts are grouped, so that all ranks and all filters agree."""
        return NumberedNames(self._whole.texts)

    @cached_property
    def matching(self) -> Array:
        """A mask of the names that any pattern selects. A bad pattern raises UsageError."""
        mask = np.zeros(len(self._whole.texts), np.bool_)
        for pattern in self.patterns:
            mask[self._selected_by(pattern)] = True
        return mask

    def _selected_by(self, pattern: str | re.Pattern[str]) -> Array | list[int]:
        """Return the codes that a group's label, an exact name or a regular expression selects."""
        texts, numbered = self._whole.texts, self._numbered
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
        """A mask of the names whose group has one selected name, which then shows as itself."""
        groups = self._numbered.group_of
        mask: Array = np.bincount(groups[self.matching], minlength=len(groups))[groups] == 1
        return mask

    @cached_property
    def row_of(self) -> Array:
        """For each name, the code that stands for its row in the report."""
        return np.where(self._alone, np.arange(len(self._alone)), self._numbered.group_of)

    def label(self, code: int) -> str:
        """Return what the report calls the row of this name."""
        if self._alone[code]:
            return self._whole.texts[code]
        return self._numbered.label(code)
