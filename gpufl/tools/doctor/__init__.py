"""`gpufl doctor`: checks that this machine can make captures."""
