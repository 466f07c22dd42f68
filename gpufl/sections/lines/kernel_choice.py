"""The kernels that `report --kernel` asks for."""

from __future__ import annotations

from typing import Any

from gpufl.errors import UsageError
from gpufl.format.directory import StoredCapture
from gpufl.model.names.patterns import kernels_named
from gpufl.model.names.printed_names import short_names_in
from gpufl.model.verdict import some_names
from gpufl.sections.lines import listings

_CAPTURE_AGAIN = "Capture with `gpufl launch --pass all`."


def matching_listings(
    stored: StoredCapture, summary: dict[str, Any], pattern: str
) -> list[dict[str, Any]]:
    """Returns the listings of the kernels that the pattern names, in the report's order."""
    kernels = summary["kernels"]
    labels = {(pair[0], label) for pair in short_names_in(summary).items() for label in pair}
    chosen = kernels_named(pattern, labels, "--kernel")
    matches = [each for each in kernels if each["name"] in chosen]
    if chosen and not matches:
        raise UsageError(
            "--kernel matches only kernels that the filters leave out. Widen or drop --from, --to, "
            "--range and --rank."
        )
    if not matches:
        known = some_names((each["short_name"] for each in kernels), 8) or "no kernels"
        raise UsageError(f"--kernel matches no kernel. The capture has: {known}.")
    if summary["sampling"] is None and summary["sass_uncounted"] is None:
        raise UsageError(f"--kernel needs PC samples or SASS counts. {_CAPTURE_AGAIN}")
    if found := listings(stored, [each["name"] for each in matches]):
        return found
    raise UsageError(
        f"No sample or count fell in {some_names(each['short_name'] for each in matches)}. "
        f"{_CAPTURE_AGAIN} For a short kernel, also lower --sampling-period."
    )
