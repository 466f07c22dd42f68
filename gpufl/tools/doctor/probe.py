"""A program that prints, as JSON, the driver, devices and CUPTI that a capture would find."""

import json

from gpufl.record import native
from gpufl.record.settings import Settings

if __name__ == "__main__":
    print(json.dumps(native.probe(Settings().variables(("kernel",)))))
