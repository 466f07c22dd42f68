"""Pauses between launches in every way that the host's samples tell apart."""

import gc
import threading
import time

from witness import CONTEXT, host, see

SECONDS = 0.04


def sleeps():
    time.sleep(SECONDS)


def blocks():
    threading.Event().wait(SECONDS)


def computes():
    until = time.monotonic() + SECONDS
    while time.monotonic() < until:
        pass


def collects():
    until = time.monotonic() + SECONDS
    while time.monotonic() < until:
        gc.collect()


def left(depth):
    return left(depth - 1) if depth else sum(range(50))


def right(depth, *, wider=None, frame=None):
    return right(depth - 1) if depth else sum(range(50))


def changes_frames():
    until = time.monotonic() + SECONDS
    while time.monotonic() < until:
        left(5)
        right(7)


def pause_in(function):
    host.use(CONTEXT)
    see("pauses")
    function()
    see("pauses")


for each in (sleeps, blocks, computes, collects, changes_frames):
    pause_in(each)


def on_a_thread():
    time.sleep(SECONDS)


(thread := threading.Thread(target=pause_in, args=(on_a_thread,))).start()
thread.join()
