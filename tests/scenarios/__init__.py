"""Scenarios that hold on the stand-ins and on hardware alike. Both suites subclass them."""

from scenarios.attribution import Attribution
from scenarios.basics import Basics
from scenarios.bounds import Bounds
from scenarios.builds import Builds
from scenarios.call_sites import CallSites
from scenarios.concurrency import Concurrency
from scenarios.costs import Costs
from scenarios.counters import Counters
from scenarios.endings import Endings
from scenarios.hangs import Hangs
from scenarios.identities import Identities
from scenarios.memory import Memory
from scenarios.native_stacks import NativeStacks
from scenarios.replays import Replays
from scenarios.telemetry import Telemetry
from scenarios.trees import Trees
from scenarios.windows import Windows


class Scenarios(
    Identities,
    Basics,
    Builds,
    Endings,
    Hangs,
    Trees,
    Concurrency,
    Bounds,
    Windows,
    Attribution,
    CallSites,
    Costs,
    Counters,
    Telemetry,
    NativeStacks,
    Memory,
    Replays,
):
    pass
