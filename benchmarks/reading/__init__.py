"""The parts that read simulated captures and traces, and so need no GPU."""
