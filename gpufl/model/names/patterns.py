"""The regular expressions that users give."""

from __future__ import annotations

import re
import warnings

from gpufl.errors import UsageError


def compile_pattern(pattern: str | re.Pattern[str], subject: str) -> re.Pattern[str]:
    """`subject` is what the error calls it, such as its flag."""
    try:
        with warnings.catch_warnings():
            # Python warns of a meaning that `[[` may one day have, and shapes in names have it.
            warnings.simplefilter("ignore", FutureWarning)
            return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f"{subject} is not a regular expression: {error}. Put \\ before ( [ * + and ?."
        ) from None
