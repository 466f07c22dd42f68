"""A program that prints, as JSON, the driver, devices and CUPTI that a capture would find."""

from gpufl.record import native
from gpufl.record.settings import Settings

if __name__ == "__main__":
    print(native.probe(Settings().variables(("kernel",))))
