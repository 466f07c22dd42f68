"""`gpufl doctor`: checks that this machine can make captures."""

# smoke.py launches this kernel this many times.
SMOKE_KERNEL, SMOKE_LAUNCHES = "gpufl_smoke", 3
