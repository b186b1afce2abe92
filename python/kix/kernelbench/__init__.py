"""Imports, compiles and checks each problem of a KernelBench checkout."""
