"""The kernels for NVIDIA GPUs. source/kernels.cu is the place to begin."""
