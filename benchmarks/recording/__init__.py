"""The parts that measure what recording with the kernel pass costs a program."""
