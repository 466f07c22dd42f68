"""Rows for made-up captures, with times that count from a realistic moment."""

EPOCH_NS = 1_798_189_236_624_879_144


def _times(start, end):
    return {} if start is None else {"start_ns": EPOCH_NS + start, "end_ns": EPOCH_NS + end}


def work(start, end, correlation=0, **more):
    return {**_times(start, end), "correlation_id": correlation, "stream": 7, "context": 1, **more}


def kernel(name, start=None, end=None, correlation=0, **more):
    return work(start, end, correlation, symbol=name, **more)


def call(name, start, end, correlation=0, thread=100):
    return {"name": name, **_times(start, end), "correlation_id": correlation, "thread": thread}


def span(name, start, end, **more):
    return {"name": name, **_times(start, end), "thread": 100, **more}
