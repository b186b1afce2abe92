"""Launches a compiled program on PyTorch's tensors and current stream, through the CUDA driver.

`kix-tune emit` copies this file into what it writes. So it imports nothing of kix, and uses none
of the statements that KernelBench's static checker forbids.
"""

import ctypes
import functools
import math
import operator
import os
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

import torch

GPU_TYPE = "cuda"

# The state from which random operators draw.
_SEED = "kix.seed"

KIX_DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "bool": torch.bool,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
}

# The driver's enumerations, and struct's code for each scalar argument.
_MAP_TYPES = {
    **dict.fromkeys(["bool", "i8", "u8"], 0),
    **{"i16": 1, "i32": 3, "i64": 5, "f16": 6, "f32": 7, "f64": 8, "bf16": 9, "tf32": 11},
}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTIONS = {0: 0, 64: 1, 128: 2, 256: 3}
_SCALARS = {"i32": "i", "u32": "I", "i64": "q", "f32": "f", "f64": "d"}
_COOPERATIVE, _CLUSTER_DIMENSION, _OVERLAP = 2, 4, 6
_MAX_DYNAMIC_SHARED, _LARGE_CLUSTERS = 8, 14
_SM_COUNT, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76
_COOPERATIVE_LAUNCH_TOO_LARGE = 720

# The widest access, and a tensor map's base, need 16 bytes.
_TENSOR_ALIGNMENT = 16
_SCRATCH_ALIGNMENT = 512

_OVERLAP_ERROR = "an input shares memory with a tensor that the module changes; give it a clone"

_address_of = torch.Tensor.data_ptr
_is_contiguous = torch.Tensor.is_contiguous


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_uint * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_LaunchAttribute)),
        ("attribute_count", ctypes.c_uint),
    )


@functools.cache
def _cuda_driver() -> ctypes.CDLL:
    driver = ctypes.CDLL(os.environ.get("KIX_CUDA_DRIVER") or "libcuda.so.1")
    if driver.cuInit(0):
        raise RuntimeError("kix cannot start the CUDA driver")
    return driver


def _check_status(status: int, doing: str) -> None:
    if status:
        name = ctypes.c_char_p()
        _cuda_driver().cuGetErrorName(status, ctypes.byref(name))
        reason = name.value.decode() if name.value else f"CUDA error {status}"
        if status == _COOPERATIVE_LAUNCH_TOO_LARGE:
            reason += "; its CTAs must all run at once, so compile it for this GPU's target"
        raise RuntimeError(f"kix cannot {doing}: {reason}")


def _gpu_index(device: torch.device) -> int:
    if device.type != GPU_TYPE:
        raise ValueError(f"this kernel needs its tensors and its module on a GPU, not on {device}")
    return device.index or 0


def _current_stream(index: int) -> int:
    # The public torch.cuda.current_stream takes several microseconds.
    return torch._C._cuda_getCurrentRawStream(index)


def count_sms(device: torch.device) -> int:
    """Also refuses, by name, a GPU that is not sm_90."""
    driver, handle = _cuda_driver(), ctypes.c_int()
    _check_status(driver.cuDeviceGet(ctypes.byref(handle), _gpu_index(device)), f"open {device}")

    def attribute(which: int) -> int:
        value = ctypes.c_int()
        _check_status(
            driver.cuDeviceGetAttribute(ctypes.byref(value), which, handle), "query a GPU"
        )
        return value.value

    architecture = f"sm_{attribute(_CAPABILITY_MAJOR)}{attribute(_CAPABILITY_MINOR)}"
    if architecture != "sm_90":
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name) - 1, handle)
        raise RuntimeError(
            f"{device} is an {name.value.decode()} ({architecture}), and kix runs only on sm_90"
        )
    return attribute(_SM_COUNT)


def is_argument(name: str) -> bool:
    """Whether a buffer holds one of the call's tensors, and not a weight."""
    return name.startswith("input_") and name.removeprefix("input_").isdigit()


def _bytes_of(buffer: dict[str, Any]) -> int:
    return int(math.prod(buffer["shape"])) * KIX_DTYPES[buffer["dtype"]].itemsize


def extent_in_memory(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize


def refuse_overlap(
    tensors: Sequence[torch.Tensor], changed: Sequence[int], inputs: Sequence[int]
) -> None:
    """Eager's result would then depend on the order of its ops, which a fused program has lost."""
    for position in inputs:
        start, end = extent_in_memory(tensors[position])
        for index in changed:
            other_start, other_end = extent_in_memory(tensors[index])
            if index != position and start < other_end and other_start < end:
                raise ValueError(_OVERLAP_ERROR)


class KixProgram:
    """A case's buffers, and what a call does around the launches on any device."""

    def __init__(self, case: dict[str, Any], updated: Collection[str]) -> None:
        self.case = case
        self.buffers: dict[str, dict[str, Any]] = case["buffers"]
        roles = {name: buffer["role"] for name, buffer in self.buffers.items()}
        self.seeds = [_SEED] if roles.pop(_SEED, None) else []
        self.operands = [name for name, role in roles.items() if role not in ("output", "scratch")]
        # out_2 comes before out_10.
        self.outputs = sorted(
            (name for name, role in roles.items() if role == "output"), key=lambda n: (len(n), n)
        )
        self.scratch = [name for name, role in roles.items() if role == "scratch"]
        # The order of the tensors that `run` takes.
        self.tensor_names = self.operands + self.seeds + self.outputs
        self.updated = [index for index, name in enumerate(self.operands) if name in updated]
        self._arguments = [i for i, name in enumerate(self.operands) if is_argument(name)]
        sizes = [_bytes_of(self.buffers[name]) for name in self.operands]
        self._must_be_apart = [
            (argument, sizes[argument], state, sizes[state])
            for argument in self._arguments
            for state in self.updated
            if argument != state and sizes[argument] and sizes[state]
        ]
        self._allocators: dict[torch.device, list[tuple[Any, tuple[int, ...]]]] = {}

    def _allocators_on(self, device: torch.device) -> list[tuple[Any, tuple[int, ...]]]:
        """A tensor's new_empty has fewer arguments to parse than torch.empty."""
        self._allocators[device] = [
            (torch.empty(0, dtype=dtype, device=device).new_empty, shape)
            for shape, dtype in map(self.type_of, self.outputs)
        ]
        return self._allocators[device]

    def type_of(self, name: str) -> tuple[tuple[int, ...], torch.dtype]:
        buffer = self.buffers[name]
        return tuple(buffer["shape"]), KIX_DTYPES["bool" if buffer.get("bool") else buffer["dtype"]]

    def call(self, operands: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
        """Gives fresh outputs. The caller vouches for each operand's shape, type and device."""
        addresses = list(map(_address_of, operands))
        misaligned = functools.reduce(operator.or_, addresses, 0) % _TENSOR_ALIGNMENT
        if misaligned or not all(map(_is_contiguous, operands)):
            return self._call_on_copies(operands, device)
        for first, first_bytes, second, second_bytes in self._must_be_apart:
            if -second_bytes < addresses[second] - addresses[first] < first_bytes:
                raise ValueError(_OVERLAP_ERROR)
        outputs = []
        for allocate, shape in self._allocators.get(device) or self._allocators_on(device):
            outputs.append(allocate(shape))
        # From PyTorch's generator, so that manual_seed and graph replay both work.
        added = [torch.randint(1 << 48, (), device=device), *outputs] if self.seeds else outputs
        addresses += map(_address_of, added)
        self.run(operands + added, addresses, device)
        if self.updated:
            torch._C._increment_version([operands[index] for index in self.updated])
        return outputs

    def _call_on_copies(
        self, operands: list[torch.Tensor], device: torch.device
    ) -> list[torch.Tensor]:
        refuse_overlap(operands, self.updated, self._arguments)
        dense = [
            tensor
            if tensor.is_contiguous() and not tensor.data_ptr() % _TENSOR_ALIGNMENT
            else tensor.detach().clone(memory_format=torch.contiguous_format)
            for tensor in operands
        ]
        outputs = self.call(dense, device)
        for index in self.updated:
            if dense[index] is not operands[index]:
                operands[index].detach().copy_(dense[index])
        return outputs

    def run(self, tensors: list[torch.Tensor], addresses: list[int], device: torch.device) -> None:
        """Runs the launches on tensors that are dense and aligned."""
        raise NotImplementedError


class _KixModule:
    """A program's kernels in one GPU's primary context, which is also PyTorch's."""

    # Unloading waits for the GPU, so it is done at the next load and never by the collector.
    retired: ClassVar[dict[int, list[ctypes.c_void_p]]] = {}

    def __init__(self, program: "KixGpuProgram", device: torch.device) -> None:
        self.handle, self.context = ctypes.c_void_p(), ctypes.c_void_p()
        self.captured = False
        self.allocate = torch.empty(0, dtype=torch.uint8, device=device).new_empty
        count_sms(device)
        driver = _cuda_driver()
        self.index = _gpu_index(device)
        status = driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), self.index)
        _check_status(status, f"open {device}")
        self.kernels: dict[str, ctypes.c_void_p] = {}
        _check_status(self.within(lambda: self._load(program)), "load its kernels")

    def __del__(self) -> None:
        # A CUDA graph may replay these kernels at any time.
        if self.handle and not self.captured:
            self.retired.setdefault(self.index, []).append(self.handle)

    def within(self, work: Callable[[], int]) -> int:
        """A new thread has no context, and the current one may be another GPU's."""
        driver, previous = _cuda_driver(), ctypes.c_void_p()
        driver.cuCtxGetCurrent(ctypes.byref(previous))
        status = driver.cuCtxSetCurrent(self.context) or work()
        if previous:
            driver.cuCtxSetCurrent(previous)
        return status

    def _load(self, program: "KixGpuProgram") -> int:
        driver = _cuda_driver()
        self._unload_retired()
        # A driver older than ptxas refuses its cubins, but may still compile the PTX.
        if not program.cubin or driver.cuModuleLoadData(ctypes.byref(self.handle), program.cubin):
            status: int = driver.cuModuleLoadData(ctypes.byref(self.handle), program.ptx.encode())
            if status:
                return status
        # The limit belongs to the kernel, so its largest launch sets it last.
        for launch in sorted(program.case["launches"], key=lambda launch: launch["shared"]):
            name = launch["kernel"]
            kernel = self.kernels.setdefault(name, ctypes.c_void_p())
            status = driver.cuModuleGetFunction(ctypes.byref(kernel), self.handle, name.encode())
            status = status or driver.cuFuncSetAttribute(
                kernel, _MAX_DYNAMIC_SHARED, launch["shared"]
            )
            if math.prod(launch["cluster"]) > 8:
                status = status or driver.cuFuncSetAttribute(kernel, _LARGE_CLUSTERS, 1)
            if status:
                return status
        return 0

    def _unload_retired(self) -> None:
        driver, capturing = _cuda_driver(), ctypes.c_int()
        stream = ctypes.c_void_p(_current_stream(self.index))
        if driver.cuStreamIsCapturing(stream, ctypes.byref(capturing)) or capturing:
            return
        for handle in self.retired.pop(self.index, []):
            if not driver.cuCtxSynchronize():
                driver.cuModuleUnload(handle)


class _KixArguments:
    """Every launch's parameters, packed once. A call changes only the addresses and the stream."""

    def __init__(self, program: "KixGpuProgram", module: _KixModule) -> None:
        self._driver, self._module = _cuda_driver(), module
        self.allocate = module.allocate
        self._stream = 0
        self._context = ctypes.c_void_p()
        self._context_pointer = ctypes.byref(self._context)
        self._capturing = ctypes.c_int()
        self._capturing_pointer = ctypes.byref(self._capturing)
        self._places = program.places
        self._kept: list[object] = []
        self._words: dict[tuple[int, int], ctypes.c_uint64] = {}
        self._maps: dict[str, tuple[int, int, ctypes.c_void_p, tuple[Any, ...]]] = {}
        self._configs = [self._configure(launch) for launch in program.case["launches"]]
        self._launches = [
            (ctypes.byref(config), module.kernels[launch["kernel"]], self._pack(launch["args"]))
            for config, launch in zip(self._configs, program.case["launches"], strict=True)
        ]
        self._bound: list[int] = []

    @staticmethod
    def _configure(launch: dict[str, Any]) -> _LaunchConfig:
        wanted = [
            (_CLUSTER_DIMENSION, tuple(launch["cluster"]), math.prod(launch["cluster"]) > 1),
            (_COOPERATIVE, (1,), launch["cooperative"]),
            (_OVERLAP, (1,), launch["overlap"]),
        ]
        attributes = [_LaunchAttribute(key, 0, value) for key, value, used in wanted if used]
        array = (_LaunchAttribute * len(wanted))(*attributes)
        grid, block = tuple(launch["grid"]), tuple(launch["block"])
        return _LaunchConfig(grid, block, launch["shared"], None, array, len(attributes))

    def _pack(self, arguments: list[dict[str, Any]]) -> Any:
        return (ctypes.c_void_p * len(arguments))(*map(self._parameter_for, arguments))

    def _place_of(self, argument: dict[str, Any]) -> tuple[int, int]:
        index, offset = self._places[argument["buffer"]]
        return index, offset + argument.get("offset", 0)

    def _parameter_for(self, argument: dict[str, Any]) -> int:
        if "buffer" in argument:
            word = self._words.setdefault(self._place_of(argument), ctypes.c_uint64())
            return ctypes.addressof(word)
        if "tensormap" in argument:
            return self._tensor_map(argument["tensormap"])
        ((kind, value),) = argument.items()
        # A case spells infinities and NaN as strings.
        packed = struct.pack(_SCALARS[kind], float(value) if kind.startswith("f") else value)
        scalar = ctypes.create_string_buffer(packed, 8)
        self._kept.append(scalar)
        return ctypes.addressof(scalar)

    def _tensor_map(self, fields: dict[str, Any]) -> int:
        key = repr(fields)
        if key not in self._maps:
            room = ctypes.create_string_buffer(256)
            self._kept.append(room)
            base = ctypes.c_void_p()
            encoding = (
                ctypes.c_void_p((ctypes.addressof(room) + 127) & ~127),
                _MAP_TYPES[fields["dtype"]],
                len(fields["dims"]),
                base,
                (ctypes.c_uint64 * 5)(*fields["dims"]),
                (ctypes.c_uint64 * 5)(*fields["strides"]),
                (ctypes.c_uint32 * 5)(*fields["box"]),
                (ctypes.c_uint32 * 5)(*fields["element_strides"]),
                0,  # No interleaving.
                _SWIZZLES[fields["swizzle"]],
                _PROMOTIONS[fields["l2_promotion"]],
                0,  # Zeros outside the tensor.
            )
            self._maps[key] = (*self._place_of(fields), base, encoding)
        return int(self._maps[key][3][0].value)

    def _bind(self, addresses: list[int]) -> int:
        self._bound = []
        for (index, offset), word in self._words.items():
            word.value = addresses[index] + offset
        for index, offset, base, encoding in self._maps.values():
            if base.value != addresses[index] + offset:
                base.value = addresses[index] + offset
                status: int = self._driver.cuTensorMapEncodeTiled(*encoding)
                if status:
                    base.value = None
                    return status
        self._bound = addresses
        return 0

    def enqueue(self, addresses: list[int]) -> int:
        driver, module = self._driver, self._module
        driver.cuCtxGetCurrent(self._context_pointer)
        if self._context.value != module.context.value:
            return module.within(lambda: self.enqueue(addresses))

        stream = _current_stream(module.index)
        if stream != self._stream:
            self._stream = stream
            for each in self._configs:
                each.stream = stream
        # PyTorch never captures the default stream.
        if stream and not module.captured:
            driver.cuStreamIsCapturing(ctypes.c_void_p(stream), self._capturing_pointer)
            if self._capturing:
                module.captured = True

        status = 0 if addresses == self._bound else self._bind(addresses)
        for config, kernel, parameters in self._launches:
            status = status or driver.cuLaunchKernelEx(config, kernel, parameters, None)
        return status


class KixGpuProgram(KixProgram):
    """Any number of threads and streams may call it, and a CUDA graph may capture the call."""

    def __init__(
        self, case: dict[str, Any], updated: Collection[str], ptx: str, cubin: bytes
    ) -> None:
        super().__init__(case, updated)
        self.ptx, self.cubin = ptx, cubin
        # For each buffer, which tensor holds it and at what offset. The last holds all the scratch.
        self.places = {name: (index, 0) for index, name in enumerate(self.tensor_names)}
        self._scratch_bytes, last = 0, len(self.places)
        for name in self.scratch:
            self.places[name] = (last, self._scratch_bytes)
            self._scratch_bytes += _bytes_of(self.buffers[name])
            self._scratch_bytes += -self._scratch_bytes % _SCRATCH_ALIGNMENT
        self._modules: dict[torch.device, _KixModule] = {}
        self._idle: dict[torch.device, _KixArguments] = {}

    def load(self, device: torch.device) -> _KixModule:
        """A first call does this itself, but must not be under capture then."""
        if device not in self._modules:
            self._modules.setdefault(device, _KixModule(self, device))
        return self._modules[device]

    def run(self, tensors: list[torch.Tensor], addresses: list[int], device: torch.device) -> None:
        # Taken out while in use, so two threads never share one.
        arguments = self._idle.pop(device, None) or _KixArguments(self, self.load(device))
        if self.scratch:
            # The allocator reuses it only for later work on the same stream.
            scratch = arguments.allocate(self._scratch_bytes)
            addresses.append(scratch.data_ptr())
        status = arguments.enqueue(addresses)
        self._idle[device] = arguments
        if status:
            _check_status(status, "launch its kernels")


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: list[torch.Tensor], source: torch.Tensor) -> Any:
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        raise RuntimeError("kix compiles only the forward computation, so it has no gradient")


def refuse_gradient(outputs: list[torch.Tensor], sources: Sequence[torch.Tensor]) -> list[Any]:
    """Where eager's outputs would need a gradient, makes asking for it an error."""
    if torch.is_grad_enabled() and outputs:
        for source in sources:
            if source.requires_grad:
                return list(_NoGradient.apply(outputs, source))
    return outputs
