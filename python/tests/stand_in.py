"""Lets the GPU launcher run CPU tensors, through the stand-in driver."""

import ctypes
import threading

from kix.toolchain import find_tool

_COUNTS = ("launches", "graph_launches", "cubins", "maps", "filled", "held", "modules")


class StandIn:
    def __init__(self):
        self.path = find_tool("kix-opt").parents[1] / "test" / "standin" / "libcuda.so.1"
        self.driver = ctypes.CDLL(str(self.path))
        self.environment = {"KIX_CUDA_DRIVER": str(self.path), "KIX_STAND_IN_HOST": "1"}
        self.current = threading.local()

    def patches(self):
        """What to replace in the launcher, or in an emitted file."""
        return {
            "GPU_TYPE": "cpu",
            "_current_stream": lambda index: getattr(self.current, "stream", 0),
        }

    def count(self, name):
        counts = (ctypes.c_int64 * len(_COUNTS))()
        self.driver.kixStandInReadCounts(counts)
        return counts[_COUNTS.index(name)]

    def capture(self, work):
        """Gives what `work` returns, and a function that replays its launches."""
        stream, graph, instance = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        assert self.driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        assert self.driver.cuStreamBeginCapture_v2(stream, 0) == 0
        self.current.stream = stream.value
        result = work()
        self.current.stream = 0
        assert self.driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        self.driver.cuGraphInstantiateWithFlags(ctypes.byref(instance), graph, ctypes.c_uint64())
        return result, lambda: self.driver.cuGraphLaunch(instance, stream)
