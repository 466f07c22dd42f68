"""What the driver's fault codes mean, according to NVIDIA's Xid catalog."""

from __future__ import annotations

from typing import NamedTuple


class Explanation(NamedTuple):
    meaning: str
    side: str  # The likely origin is application, hardware, driver, consequence or unknown.
    action: str


_MEMCHECK = "Run the program under compute-sanitizer to find the instruction."
_RESET = "Reset the GPU or restart the host."
_RESET_AND_REPORT = "Reset the GPU. If it happens again, tell its vendor."
_RESET_AND_UPDATE = "Reset or power-cycle the GPU. If it happens again, update the driver."
_RESTART = "Restart the application. If it happens again, tell the GPU's vendor."
_RESTART_AND_CHECK = "Restart the application. If it happens again, try compute-sanitizer."
_ONLY_IF_REPEATED = "Nothing is needed at once. If it happens again, tell the GPU's vendor."
_NVLINK_5 = (
    "Read its line in dmesg, which says whether it was fatal. If it was, reset the GPU; if it "
    "happens again, have the link checked."
)
_NVLINK_5_UNITS = {
    144: "SAW", 145: "RLW", 146: "TLW", 147: "TREX", 148: "NVLPW_CTRL", 149: "NETIR", 150: "MSE",
}  # fmt: skip
_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_VIDEO_DECODERS = (68, 83, 84, 88, 89, 96, 97, 98)
_JPEG_DECODERS = (82, *range(99, 106))

# For each likely side, the meaning and the action of each code.
_BY_SIDE: dict[str, dict[int, tuple[str, str]]] = {
    "application": {
        8: ("the GPU stopped making progress on its work", _RESTART),
        13: ("graphics engine exception, as from a bad access or instruction", _MEMCHECK),
        31: ("memory page fault, from an illegal address", _MEMCHECK),
        43: ("work stopped after a software fault", f"The GPU is healthy. {_MEMCHECK}"),
        69: ("the graphics engine refused a command", _RESTART_AND_CHECK),
        137: ("an illegal access to another GPU's memory, over NVLink", _MEMCHECK),
        **dict.fromkeys((11, 25), ("the GPU was sent invalid commands", _RESTART_AND_CHECK)),
    },
    "consequence": {
        45: (
            "work torn down after a kill, a reset or an earlier error",
            "Look at the Xids beside it. Alone, it is harmless.",
        ),
        154: (
            "another fault changed what the GPU needs in order to recover",
            "Look at the Xids beside it, and do what `nvidia-smi -q` gives as the recovery action.",
        ),
    },
    "driver": {
        32: ("the stream of commands to the GPU was corrupt", _RESTART),
        44: ("the graphics engine faulted while it switched contexts", _ONLY_IF_REPEATED),
        46: ("the GPU timed out and stopped working", _RESET_AND_REPORT),
        62: ("the GPU's power management controller halted", _RESET_AND_REPORT),
        109: ("a switch between contexts timed out", _RESET_AND_REPORT),
        119: ("a call to the GSP firmware timed out", _RESET_AND_UPDATE),
        120: ("the GSP firmware failed", _RESET_AND_UPDATE),
        **dict.fromkeys((37, 38), ("the context-switching firmware failed", _ONLY_IF_REPEATED)),
        **dict.fromkeys(_COPY_ENGINES, ("a copy engine failed", _RESTART)),
        **dict.fromkeys(_VIDEO_DECODERS, ("a video decoder failed", _RESTART)),
        **dict.fromkeys(_JPEG_DECODERS, ("a JPEG decoder failed", _RESTART)),
    },
    "hardware": {
        48: ("double-bit ECC error", _RESET),
        54: ("the board has no auxiliary power", "Check its power cables."),
        63: ("a memory row was remapped or a page retired", "Nothing is needed at once."),
        64: ("remapping a memory row failed", "Reset the GPU, and tell its vendor."),
        74: ("NVLink error, perhaps at the far end", _RESET),
        79: ("the GPU fell off the PCIe bus", "Restart the host."),
        80: ("commands reached the GPU with a wrong checksum", _RESTART),
        92: ("single-bit ECC errors are being corrected at a high rate", _ONLY_IF_REPEATED),
        94: (
            "memory error confined to one application",
            "Restart the application, and reset the GPU when it is free.",
        ),
        95: ("memory error that was not confined", "Reset the GPU before it is used again."),
        110: ("the GPU raised a security fault", _RESET_AND_REPORT),
        121: ("error on the chip-to-chip link to the CPU", _ONLY_IF_REPEATED),
        136: ("an NVLink failed to come up", "Reset the GPU, and have the link checked."),
        140: ("an ECC error that the driver could not recover from", _RESET_AND_REPORT),
        143: ("the GPU failed to initialize", _RESET_AND_REPORT),
        **{
            code: (f"NVLink error, in the link's {unit} unit", _NVLINK_5)
            for code, unit in _NVLINK_5_UNITS.items()
        },
        156: ("a faulty part of the GPU was retired", "Reset the GPU when it is free."),
        157: ("a faulty part of the GPU could not be retired", "Tell the GPU's vendor."),
        158: ("the GPU had a fatal timeout", _RESET_AND_REPORT),
        171: ("an uncorrectable ECC error lay in DRAM", _RESET),
        172: ("an uncorrectable ECC error lay in SRAM", _RESET_AND_REPORT),
    },
}
_CODES = {
    code: Explanation(meaning, side, action)
    for side, codes in _BY_SIDE.items()
    for code, (meaning, action) in codes.items()
}
_UNKNOWN = Explanation(
    "a code that gpufl does not know", "unknown", "See NVIDIA's Xid catalog, and dmesg."
)


def explain(code: int) -> Explanation:
    return _CODES.get(code, _UNKNOWN)
