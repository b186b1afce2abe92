// The baseline's plain kernels, which stand in for those of PyTorch's own.
#include "Map.cuh"
#include "Moves.cuh"
#include "Rows.cuh"
#include "Windows.cuh"
