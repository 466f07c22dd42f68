"""The kernels that --kernel and --skip-kernel leave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpufl.errors import UsageError
from gpufl.model.names.patterns import kernels_named
from gpufl.model.names.short_names import LIMIT, described, fit_names, short_names
from gpufl.model.verdict import some_names
from gpufl.tools.diff.rules import Rules


def choose(captures: Sequence[Mapping[str, str]], rules: Rules) -> tuple[list[str], list[str]]:
    """Takes what `match_names` gives. Returns the names to compare, and warnings."""
    names = sorted({name for capture in captures for name in capture})
    if not rules.kernel and not rules.skip_kernel:
        return names, []
    shorts = described(names)
    labels = set(shorts.items())
    # A short name depends on the kernels beside it, so a capture's report may show another.
    for capture in captures:
        own_shorts = short_names(sorted(capture.values()))
        labels |= {(name, text) for name, own in capture.items() for text in (own, own_shorts[own])}

    known = (
        f"The captures have: {some_names(fit_names(shorts, LIMIT).values(), 8) or 'no kernels'}."
    )
    kept = kernels_named(rules.kernel, labels, "--kernel") if rules.kernel else set(names)
    if rules.kernel and not kept:
        raise UsageError(f"--kernel matches no kernel. {known}")
    if not rules.skip_kernel:
        return sorted(kept), []
    if not (skipped := kernels_named(rules.skip_kernel, labels, "--skip-kernel")):
        return sorted(kept), [f"--skip-kernel matches no kernel, so none is left out. {known}"]
    return sorted(kept - skipped), []
