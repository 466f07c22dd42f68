"""Just enough of the driver API and NVRTC to run our own kernels."""

from __future__ import annotations

import contextlib
import ctypes
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver, nvrtc

from gpufl.errors import GpuflError

Argument = ctypes.c_void_p | ctypes.c_int | ctypes.c_uint | ctypes.c_float

_DEFAULT_STREAM = 0


class CudaError(GpuflError):
    """`name` is the status, such as "CUDA_ERROR_OUT_OF_MEMORY"."""

    def __init__(self, call: str, name: str) -> None:
        super().__init__(f"{call} failed with {name}. Run `gpufl doctor`.")
        self.name = name


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != 0:
        raise CudaError(function.__name__, status.name)
    return results[0] if results else None


def compile_cubin(source: str, file_name: str, architecture: str) -> bytes:
    """To machine code, since the driver may be too old for this NVRTC's PTX."""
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
    """Raises GpuflError, with the cause, where there is none."""
    try:
        _call(driver.cuInit, 0)
    except RuntimeError:
        raise GpuflError("The NVIDIA driver (libcuda.so.1) was not found. Install it.") from None
    return int(_call(driver.cuDeviceGetCount))


class Event:
    """The point that the default stream of the current context has been filled to."""

    def __init__(self) -> None:
        self._event = _call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        _call(driver.cuEventRecord, self._event, _DEFAULT_STREAM)

    def is_reached(self) -> bool:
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
    """The GPU's time when the default stream gets to this point."""

    def __init__(self) -> None:
        self._event = _call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DEFAULT))
        _call(driver.cuEventRecord, self._event, _DEFAULT_STREAM)

    def ms_since(self, earlier: Timestamp) -> float:
        """Both must have been reached."""
        return float(_call(driver.cuEventElapsedTime, earlier._event, self._event))

    def destroy(self) -> None:
        _call(driver.cuEventDestroy, self._event)


class Device:
    """A GPU's primary context, made current. All work goes to its default stream."""

    def __init__(self, ordinal: int = 0) -> None:
        _call(driver.cuInit, 0)
        self.ordinal = ordinal
        self._device = _call(driver.cuDeviceGet, ordinal)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, self._device)
        self.make_current()

    def make_current(self) -> None:
        """On this thread. The other methods act on whichever device is current."""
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
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(driver.cuDeviceGetAttribute, attribute, self._device))

    @property
    def architecture(self) -> str:
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        return f"sm_{major}{minor}"

    def load(self, image: bytes, *names: str) -> list[Any]:
        """The named kernels of a cubin or of PTX."""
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
        """The first of a range with no memory behind it, which no allocation can be given."""
        return int(_call(driver.cuMemAddressReserve, size, 0, 0, 0))

    def upload(self, data: Any) -> ctypes.c_void_p:
        """Copies a NumPy array to new device memory."""
        address = self.allocate(data.nbytes)
        _call(driver.cuMemcpyHtoD, address.value, data.ctypes.data, data.nbytes)
        return address

    def write(self, address: ctypes.c_void_p, data: Any) -> None:
        """Copies a NumPy array to device memory."""
        _call(driver.cuMemcpyHtoD, address.value, data.ctypes.data, data.nbytes)

    def read(self, address: ctypes.c_void_p, size: int, offset: int = 0) -> bytes:
        """Waits for the work before it."""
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
        """CUDA does not name the link, but only NVLink carries all atomics to a peer."""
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
        """On the stream of the current device, which may be either."""
        ends = (to.value, peer._context, source.value, self._context)
        _call(driver.cuMemcpyPeerAsync, *ends, size, _DEFAULT_STREAM)

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Argument) -> None:
        pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = (blocks, 1, 1, threads, 1, 1)
        _call(driver.cuLaunchKernel, kernel, *shape, 0, 0, ctypes.addressof(pointers), 0)

    def round_trip(self, kernel: Any) -> Callable[[], None]:
        """Gives what launches one thread of `kernel` and waits, with the least Python between."""
        launch, wait = driver.cuLaunchKernel, driver.cuStreamSynchronize
        stream = driver.CUstream(_DEFAULT_STREAM)

        def run() -> None:
            if status := launch(kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)[0] or wait(stream)[0]:
                raise CudaError("A launch", status.name)

        return run

    def graph_of(self, kernel: Any, count: int) -> Callable[[], None]:
        """Gives what queues a graph that runs one thread of `kernel` `count` times in a row."""
        stream = _call(driver.cuStreamCreate, 0)  # the default stream cannot be captured
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, stream, mode)
        for _ in range(count):
            _call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)
        graph = _call(driver.cuStreamEndCapture, stream)
        executable = _call(driver.cuGraphInstantiate, graph, 0)
        return lambda: _call(driver.cuGraphLaunch, executable, _DEFAULT_STREAM)

    def synchronize(self) -> None:
        _call(driver.cuCtxSynchronize)
