"""What a capture knows about one process, apart from its rows.

These types are also the schema of a process file's header and notes: the reader refuses a value
that does not fit, so later code can rely on every type and range. Unknown keys are ignored, since a
later writer may add them.
"""

from __future__ import annotations

from typing import Annotated, Literal, TypedDict

from msgspec import Meta, Struct, field

from gpufl.model.ranks import Place, place_in_job, rank_and_size

Count = Annotated[int, Meta(ge=0)]
Index = Annotated[int, Meta(ge=0, lt=2**31)]  # It fits an int32 column.
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Bytes = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Names = Annotated[list[str], Meta(max_length=1024)]


class Options(TypedDict, total=False):
    """The recorder's settings. The report shows them as written, with any unknown keys."""

    host_calls: bool
    ranges: bool
    stacks: bool
    ops: bool
    graphs: str  # With "replays", a graph has a row for each replay and none for its nodes.
    exclusive: bool
    detach_cupti: bool
    sampling_period: Annotated[int, Meta(ge=0, lt=32)]  # The base-2 logarithm of the cycles.
    metrics: Names
    sass_metrics: Names
    kernel: str
    skip_kernel: str
    launch_skip: Count
    launch_count: Count
    max_size: Count
    keep_last: bool
    windows: str  # What opens the recording windows. Without it, the whole run is recorded.


class _DeviceName(TypedDict):
    device: Index  # The CUDA ordinal.
    name: str


class Device(_DeviceName, total=False):
    """A GPU that the process could see. The report shows it as written, with any unknown keys."""

    uuid: str | None
    compute_capability: str
    sms: Index
    max_threads_per_sm: Index
    max_blocks_per_sm: Index
    registers_per_sm: Index
    shared_bytes_per_sm: Index
    reserved_shared_bytes_per_block: Index
    sm_clock_khz: Index
    memory_clock_khz: Index
    memory_bus_bits: Index
    memory_bytes_per_s: Bytes  # An import may have this in place of the last two.


class Header(Struct, kw_only=True, omit_defaults=True):
    """What is known of a process when its file is created."""

    version: str | None = field(default=None, name="gpufl")
    launch: str | None = None  # The id in its launcher's manifest.
    run: Index  # The position of its run in that manifest.
    host: str | None = None
    pid: Index
    program: str | None = None
    mode: str | None = None  # "api" if the program started the capture itself.
    passes: list[str]
    options: Options
    environment: dict[str, str]
    realtime_ns: Int64 | None = None
    monotonic_ns: Int64 | None = None
    parts: bool = False  # Its rows are in numbered files beside it.
    # A sentence that says why the file's maker cannot prove that it holds all of the process's
    # work. The capture's completeness is then unknown, unless it has a gap.
    unproven: str | None = None
    imported: str | None = None  # The profiler from whose file it was converted.


class Library(Struct, frozen=True, omit_defaults=True):
    version: str | None = None
    path: str | None = None


class Libraries(Struct, omit_defaults=True):
    driver: Library = Library()
    cupti: Library = Library()
    attached_before: bool = False  # An earlier capture of the process left CUPTI attached.


class Readiness(Struct, omit_defaults=True):
    """Whether recording started. A failure has a reason code and a message."""

    state: Literal["ready", "failed"]
    init_ms: float | Count | None = None
    from_first_kernel: bool = False
    reason: str | None = None
    message: str | None = None

    def __post_init__(self) -> None:
        if self.state == "failed" and None in (self.reason, self.message):
            raise ValueError("Object missing required field `message`")


class Problem(Struct):
    """Something that makes the capture incomplete."""

    reason: str
    message: str


class Caution(Struct):
    """Something that the user should know, and that leaves the capture complete."""

    message: str
    left_out: str | None = None  # A pass of `all` that this machine lacks.


class Dropped(Struct, omit_defaults=True):
    """How many more records were lost: of GPU work, and of host calls and ranges."""

    records: Count
    host_records: Count = 0


class Window(Struct):
    """A recording window opened or closed."""

    open: bool
    realtime_ns: Int64


class Hang(Struct):
    after_ms: Count


class HangEnded(Struct):
    finished: bool  # False if the work's records were taken without times.


class Fault(Struct):
    error: str  # The driver's name for it.


class Ending(Struct, omit_defaults=True):
    cause: str
    status: Int64 | None = None
    signal: Int64 | None = None
    flushed: bool = False  # The work that had finished was saved.


class SassMetrics(Struct):
    names: Names


class SkippedKernel(Struct):
    """A kernel that the sass pass did not instrument."""

    symbol: str
    reason: str


class UnlistedGraphs(Struct):
    """How many more graphs were replayed whose kernels are not all known."""

    replays: Count


class MemoryPeak(Struct, omit_defaults=True):
    """The most that one allocator has held on one device so far. The last such note counts."""

    allocator: str  # "torch", "cuda" for CUDA's own allocations outside PyTorch's, or "pinned".
    device: Index
    allocated_bytes: Bytes
    reserved_bytes: Bytes
    allocations: Count  # At least so many have succeeded. It is exact soon after a failure.
    partial: bool = False  # Some allocations went unseen, so the true peak may be higher.


class GpuProcess(Struct):
    """A process on a GPU, as NVML lists it. In a container, its id may be the host's."""

    pid: Count
    bytes: Bytes


class OutOfMemory(Struct, omit_defaults=True):
    """A request for memory that failed, and the device's state at that moment."""

    allocator: str
    device: Index
    number: Count  # It counts the process's failures from 1. Of many, only some have a note.
    time_ns: Int64
    requested_bytes: Count  # A size that has wrapped around is over 2**63.
    allocated_bytes: Bytes
    reserved_bytes: Bytes
    allocations: Count  # As in MemoryPeak, whose later count shows whether the program went on.
    call_site: Index = 0
    total_bytes: Bytes | None = None
    free_bytes: Bytes | None = None
    other_allocator_bytes: Bytes | None = None  # What the process's other allocator had reserved.
    driver_refused: bool | None = None  # False if the allocator stopped at a limit of its own.
    processes: Annotated[list[GpuProcess], Meta(max_length=1024)] = []
    snapshot_id: Index | None = None


class MemorySnapshot(Struct):
    """A moment whose live blocks are in `live_memory`. They add up to `allocated_bytes`."""

    snapshot_id: Index
    reason: str  # "peak", "out_of_memory" or "end".
    allocator: str
    device: Index
    time_ns: Int64
    allocated_bytes: Bytes
    reserved_bytes: Bytes


class Build(Struct):
    """The settings with which Triton first launched one build of a kernel."""

    symbol: str
    code_id: Count
    settings: Annotated[
        dict[Annotated[str, Meta(max_length=64)], Int64 | bool], Meta(max_length=64)
    ]


class Communicator(Struct, omit_defaults=True):
    """The process's place in one of NCCL's communicators. A later note may know more about it."""

    id: str  # It is empty if NCCL gave none.
    ranks: Int64 | None = None
    rank: Int64 | None = None
    parent: str | None = None  # The communicator that it was split from, with this key.
    key: Int64 = 0


class ProcessMetadata(Header, kw_only=True):
    """A process's header and notes.

    Each field below declares one kind of note, under the field's encoded name. A list gathers all
    notes of its kind, in order, and any other field holds the last.
    """

    libraries: Libraries | None = None
    readiness: Readiness | None = None
    devices: list[Device] = field(default_factory=list, name="device")
    problems: list[Problem] = field(default_factory=list, name="problem")
    cautions: list[Caution] = field(default_factory=list, name="caution")
    dropped: list[Dropped] = []
    windows: list[Window] = field(default_factory=list, name="window")
    hang: Hang | None = None
    hang_ended: HangEnded | None = None  # The reader clears it when another hang begins.
    fault: Fault | None = None
    ending: Ending | None = None
    sass_metrics: SassMetrics | None = None
    skipped: list[SkippedKernel] = []
    unlisted_graphs: list[UnlistedGraphs] = []
    memory_peaks: list[MemoryPeak] = field(default_factory=list, name="memory_peak")
    out_of_memory: list[OutOfMemory] = []
    memory_snapshots: list[MemorySnapshot] = field(default_factory=list, name="memory_snapshot")
    builds: list[Build] = field(default_factory=list, name="build")
    communicators: list[Communicator] = field(default_factory=list, name="communicator")

    @property
    def place(self) -> Place | None:
        return place_in_job(self.environment)

    @property
    def rank(self) -> int | None:
        return rank_and_size(self.environment)[0]

    @property
    def world_size(self) -> int | None:
        return rank_and_size(self.environment)[1]

    @property
    def is_ready(self) -> bool:
        return self.readiness is not None and self.readiness.state == "ready"

    @property
    def by_api(self) -> bool:
        """Whether the program started the capture itself, with no launcher."""
        return self.mode == "api"

    def recorded(self, table: str) -> bool:
        """Return whether an optional table of the kernel pass, such as host_calls, was recorded."""
        return "kernel" in self.passes and bool(self.options.get(table))

    def device(self, ordinal: int) -> Device | None:
        return next((each for each in reversed(self.devices) if each["device"] == ordinal), None)
