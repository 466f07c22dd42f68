"""`gpufl demo`: a small GPU program, and a capture of it for machines with no GPU."""
