"""Compiles PyTorch modules to tuned H100 kernels."""
