"""A pytest plugin that makes a skip fail in CI, so that a missing tool cannot switch tests off."""

import os

import pytest

# These are no tools that CI could install.
_ALLOWED = (
    "this machine has an NVIDIA driver",
    "this machine has no IPv6 loopback",
    "set GPU_CHECK_FAULT=1",
    "not under this sanitizer:",
)


def _without_skip(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(_ALLOWED):
            report.outcome, report.longrepr = "failed", f"CI does not skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _without_skip((yield))
