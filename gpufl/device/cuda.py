"""Just enough of the CUDA driver API and NVRTC to run gpufl's own kernels."""

from __future__ import annotations

import contextlib
import ctypes
import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NewType

from cuda.bindings import driver, nvrtc

from gpufl.errors import GpuflError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Kernel = NewType("Kernel", object)  # This is a CUfunction.
Argument = ctypes.c_void_p | ctypes.c_int | ctypes.c_uint | ctypes.c_float

_DEFAULT_STREAM = 0


class CudaError(GpuflError):
    """A failed call. `name` is its status, such as "CUDA_ERROR_OUT_OF_MEMORY"."""

    def __init__(self, call: str, name: str) -> None:
        super().__init__(f"{call} failed with {name}. Run `gpufl doctor`.")
        self.name = name


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function of the bindings, check its status, and return its first result."""
    status, *results = function(*arguments)
    if status != 0:
        raise CudaError(function.__name__, status.name)
    return results[0] if results else None


def compile_cubin(source: str, file_name: str, capability: str) -> bytes:
    """Compile CUDA C++ to machine code, since the driver may be too old for this NVRTC's PTX."""
    architecture = f"sm_{capability.replace('.', '')}"
    try:
        program = _call(nvrtc.nvrtcCreateProgram, source.encode(), file_name.encode(), 0, [], [])
    except RuntimeError:
        raise GpuflError(
            "NVRTC, NVIDIA's run-time compiler, was not found. Install gpufl with its cu13 extra, "
            "or cu12 for a CUDA 12 driver."
        ) from None
    try:
        options = [f"--gpu-architecture={architecture}".encode(), b"-lineinfo"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != 0:
            log = bytearray(_call(nvrtc.nvrtcGetProgramLogSize, program))
            _call(nvrtc.nvrtcGetProgramLog, program, log)
            raise GpuflError(
                f"NVRTC cannot compile {file_name} for {architecture}: "
                f"{log.decode(errors='replace').rstrip(chr(0)).strip()} "
                "Install an NVRTC that supports this GPU."
            )
        cubin = bytearray(_call(nvrtc.nvrtcGetCUBINSize, program))
        _call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def device_count() -> int:
    """Return the number of CUDA devices. Raise GpuflError, with the cause, if there is none."""
    try:
        _call(driver.cuInit, 0)
    except RuntimeError:
        raise GpuflError("The NVIDIA driver (libcuda.so.1) was not found. Install it.") from None
    return int(_call(driver.cuDeviceGetCount))


def why_no_device(ordinal: int) -> str | None:
    """Return a message with the cause and the remedy if CUDA has no such device."""
    try:
        count = device_count()
    except GpuflError as error:
        return f"There is no GPU: {error}"
    if ordinal < count:
        return None
    return (
        f"There is no device {ordinal}: CUDA shows {count}, numbered from 0. Check --device, "
        "CUDA_VISIBLE_DEVICES and the ranks for each node."
    )


class Event:
    """Marks the end of the work queued so far on the current context's default stream."""

    def __init__(self) -> None:
        self._event = _call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        _call(driver.cuEventRecord, self._event, _DEFAULT_STREAM)

    def is_reached(self) -> bool:
        """Return whether that work has finished, without waiting for it."""
        if self._event is not None:
            (status,) = driver.cuEventQuery(self._event)
            if status == driver.CUresult.CUDA_ERROR_NOT_READY:
                return False
            if status != 0:
                raise CudaError("cuEventQuery", status.name)
            _call(driver.cuEventDestroy, self._event)
            self._event = None
        return True


class Timestamp:
    """Records the GPU's time at which the work queued so far on the default stream finishes."""

    def __init__(self) -> None:
        self._event = _call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DEFAULT))
        _call(driver.cuEventRecord, self._event, _DEFAULT_STREAM)

    def ms_since(self, earlier: Timestamp) -> float:
        """Return the time between two timestamps, both of which the GPU must have reached."""
        return float(_call(driver.cuEventElapsedTime, earlier._event, self._event))

    def destroy(self) -> None:
        _call(driver.cuEventDestroy, self._event)


class Device:
    """A GPU's primary context, which the constructor makes current. It uses the default stream."""

    def __init__(self, ordinal: int = 0) -> None:
        _call(driver.cuInit, 0)
        self.ordinal = ordinal
        self._device = _call(driver.cuDeviceGet, ordinal)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, self._device)
        self.make_current()

    def make_current(self) -> None:
        """Make it current on this thread. Allocations and launches go to the current device."""
        _call(driver.cuCtxSetCurrent, self._context)

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            _call(driver.cuCtxPopCurrent)

    def release(self) -> None:
        _call(driver.cuDevicePrimaryCtxRelease, self._device)

    @property
    def name(self) -> str:
        padded: bytes = _call(driver.cuDeviceGetName, 256, self._device)
        return padded.partition(b"\0")[0].decode(errors="replace")

    @property
    def uuid(self) -> str:
        return str(uuid.UUID(bytes=bytes(_call(driver.cuDeviceGetUuid, self._device).bytes)))

    def attribute(self, name: str) -> int:
        """Return the value of CU_DEVICE_ATTRIBUTE_<name>."""
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(driver.cuDeviceGetAttribute, attribute, self._device))

    @property
    def capability(self) -> str:
        """The compute capability, such as "9.0"."""
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        return f"{major}.{minor}"

    def load(self, image: bytes, *names: str) -> list[Kernel]:
        """Load a cubin or PTX, and return the named kernels."""
        module = _call(driver.cuModuleLoadData, image + b"\0")
        return [_call(driver.cuModuleGetFunction, module, name.encode()) for name in names]

    def allocate(self, size: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(int(_call(driver.cuMemAlloc, size)))

    def free(self, address: ctypes.c_void_p) -> None:
        _call(driver.cuMemFree, address.value)

    def free_bytes(self) -> int:
        return int(_call(driver.cuMemGetInfo))

    def total_bytes(self) -> int:
        return int(_call(driver.cuDeviceTotalMem, self._device))

    def allocate_pinned(self, size: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(int(_call(driver.cuMemHostAlloc, size, 0)))

    def free_pinned(self, address: ctypes.c_void_p) -> None:
        _call(driver.cuMemFreeHost, address.value)

    def reserve_addresses(self, size: int) -> int:
        """Reserve a range of addresses with no memory behind it, and return its start."""
        return int(_call(driver.cuMemAddressReserve, size, 0, 0, 0))

    def write(self, address: ctypes.c_void_p, data: NDArray[np.generic]) -> None:
        """Copy a NumPy array to device memory."""
        _call(driver.cuMemcpyHtoD, address.value, data.ctypes.data, data.nbytes)

    def read(self, address: ctypes.c_void_p, size: int, offset: int = 0) -> bytes:
        """Wait for the queued work, and return a copy of device memory."""
        data = ctypes.create_string_buffer(size)
        _call(driver.cuMemcpyDtoH, ctypes.addressof(data), (address.value or 0) + offset, size)
        return data.raw

    def queue_copy(self, to: ctypes.c_void_p, source: ctypes.c_void_p, size: int) -> None:
        _call(driver.cuMemcpyDtoDAsync, to.value, source.value, size, _DEFAULT_STREAM)

    def queue_upload(self, to: ctypes.c_void_p, pinned: ctypes.c_void_p, size: int) -> None:
        _call(driver.cuMemcpyHtoDAsync, to.value, pinned.value, size, _DEFAULT_STREAM)

    def queue_download(self, pinned: ctypes.c_void_p, source: ctypes.c_void_p, size: int) -> None:
        _call(driver.cuMemcpyDtoHAsync, pinned.value, source.value, size, _DEFAULT_STREAM)

    def can_access(self, ordinal: int) -> bool:
        peer = _call(driver.cuDeviceGet, ordinal)
        return bool(_call(driver.cuDeviceCanAccessPeer, self._device, peer))

    def has_nvlink_to(self, ordinal: int) -> bool:
        """Infer the link from its atomics: CUDA does not name it, but only NVLink has them all."""
        atomics = driver.CUdevice_P2PAttribute.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
        peer = _call(driver.cuDeviceGet, ordinal)
        return bool(_call(driver.cuDeviceGetP2PAttribute, atomics, self._device, peer))

    def enable_access(self, peer: Device) -> None:
        try:
            _call(driver.cuCtxEnablePeerAccess, peer._context, 0)
        except CudaError as error:
            if error.name != "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED":
                raise

    def queue_copy_to(
        self, peer: Device, to: ctypes.c_void_p, source: ctypes.c_void_p, size: int
    ) -> None:
        """Queue a copy to `peer` on the current device's stream, whichever of the two that is."""
        ends = (to.value, peer._context, source.value, self._context)
        _call(driver.cuMemcpyPeerAsync, *ends, size, _DEFAULT_STREAM)

    def launch(self, kernel: Kernel, blocks: int, threads: int, *arguments: Argument) -> None:
        pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = (blocks, 1, 1, threads, 1, 1)
        _call(driver.cuLaunchKernel, kernel, *shape, 0, 0, ctypes.addressof(pointers), 0)

    def round_trip(self, kernel: Kernel) -> Callable[[], None]:
        """Return a function that launches `kernel` and waits, with as little Python as possible."""
        launch, wait = driver.cuLaunchKernel, driver.cuStreamSynchronize
        stream = driver.CUstream(_DEFAULT_STREAM)

        def run() -> None:
            if status := launch(kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)[0] or wait(stream)[0]:
                raise CudaError("A launch", status.name)

        return run

    def graph_of(self, kernel: Kernel, count: int) -> Callable[[], None]:
        """Return a function that queues a graph of `count` one-thread launches in a row."""
        stream = _call(driver.cuStreamCreate, 0)  # The default stream cannot be captured.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, stream, mode)
        for _ in range(count):
            _call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)
        graph = _call(driver.cuStreamEndCapture, stream)
        executable = _call(driver.cuGraphInstantiate, graph, 0)
        return lambda: _call(driver.cuGraphLaunch, executable, _DEFAULT_STREAM)

    def synchronize(self) -> None:
        _call(driver.cuCtxSynchronize)
