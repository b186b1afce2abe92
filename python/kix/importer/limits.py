"""The limits past which the importer refuses a model. Those on problems are Support/Limits.h's."""

MODEL_BYTES = 1 << 20
PROBLEM_BYTES = 16 << 20
OPS = 100_000
RANK = 32
ELEMENTS = 2**48 - 1
