"""A simulated CUDA card, on which the product's own code runs with `device="cuda"`.

It is the laziest card that CUDA's rules allow. Work runs only when the host waits for it. Host and device memory are
apart, and memory that is new or freed holds NaN. A graph replays what was captured, on the same addresses. Triton's
kernels run in its interpreter. There is one stream, and only the thread that entered the card can use it.
"""

import weakref
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from stillskip_kernels import dispatch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

CUDA, aten = torch.device("cuda", 0), torch.ops.aten
POISON = 0xFF  # as any float it is NaN, and as an address it is none
_WHERE = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_NEED_VALUES = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
_MAY_MIX = ("copy_", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type")
_interpreted = cache(interpreter.InterpretedFunction)


@contextmanager
def _plain_torch():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _aligned(size):
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


def _over(memory, like, offset=0):
    """A tensor in that memory, with the layout of another."""
    return torch.from_numpy(memory).view(like.dtype).as_strided(like.shape, like.stride(), offset)


class SimulatedCard:
    """Enter it with `with`. A `hollow` card accounts for memory and computes nothing, so it takes full-size models."""

    def __init__(self, total_bytes=2**30, capability=(9, 0), hollow=False):
        self.total_bytes, self.capability, self.hollow = total_bytes, capability, hollow
        self.others_bytes = 0  # that another process holds
        self.fails = lambda: False  # asked at each allocation
        self.counts = Counter()  # of allocations, captures, replays, event waits and other waits
        self.used_bytes = self.reserved_bytes = self.peak_bytes = self.max_pinned_bytes = 0
        self.queue, self.capturing = deque(), None
        self._memory, self._pinned = {}, {}  # by address. Neither is ever used twice, so a stale address finds poison
        self._cached = []  # the sizes of the freed blocks that torch would keep
        self._graph_memory = []

    def holds(self, tensor):
        return tensor.device.type == "cpu" and tensor.untyped_storage().data_ptr() in self._memory

    def _is_pinned(self, tensor):
        return tensor.untyped_storage().data_ptr() in self._pinned

    def _alias(self, tensor):
        """The same address, but no claim on it: queued work does not keep a tensor from being freed."""
        if not self.holds(tensor):
            return tensor
        return _over(self._memory[tensor.untyped_storage().data_ptr()], tensor, tensor.storage_offset())

    def _reserve(self, size):
        """The size of the block that serves. Like torch, it first gives its cache back if the card is full."""
        self.counts["allocations"] += 1
        if self.fails():
            raise torch.OutOfMemoryError("CUDA out of memory (injected)")
        if block := min((each for each in self._cached if size <= each <= 2 * size), default=0):
            self._cached.remove(block)
            return block
        if size > self.mem_get_info()[0]:
            self.empty_cache()
        if size > self.mem_get_info()[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.reserved_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.reserved_bytes)
        return size

    def allocate(self, like):
        size = -(-max(1, like.untyped_storage().nbytes()) // 64) * 64
        block, memory = self._reserve(size), _aligned(size)
        self._memory[memory.ctypes.data] = memory
        self.used_bytes += block
        if not self.hollow:
            memory.fill(POISON)
        if self.capturing:
            self._graph_memory.append((self.capturing, memory))
        claim = memory[:]
        weakref.finalize(claim, self._free, memory, block, in_graph=bool(self.capturing)).atexit = False
        return _over(claim, like)

    def _free(self, memory, block, in_graph):
        self.used_bytes -= block
        self._cached.append(block)
        if self.hollow:
            del self._memory[memory.ctypes.data]
        elif not in_graph:  # which keeps its memory
            self.queue.append(partial(memory.fill, POISON))

    def pin(self, like):
        memory = _aligned(max(64, like.nbytes))
        self._pinned[memory.ctypes.data], self.max_pinned_bytes = True, max(self.max_pinned_bytes, like.nbytes)
        weakref.finalize(memory, self._pinned.pop, memory.ctypes.data).atexit = False
        if not self.hollow:
            memory.fill(POISON)
        return _over(memory, like)

    def enqueue(self, work, *arguments, **options):
        if not self.hollow:
            arguments, options = tree_map_only(torch.Tensor, self._alias, (arguments, options))
            (self.capturing.work if self.capturing else self.queue).append(partial(work, *arguments, **options))

    def run(self, until=None):
        with _plain_torch(), torch.inference_mode():
            while self.queue and not (until and until.reached):
                self.queue.popleft()()

    def synchronize(self, device=None):
        assert not self.capturing, "the host waits during a capture"
        self.counts["waits"] += 1
        self.run()

    def empty_cache(self):
        self.synchronize()
        self.reserved_bytes -= sum(self._cached)
        self._cached.clear()

    def mem_get_info(self, device=None):
        return max(0, self.total_bytes - self.others_bytes - self.reserved_bytes), self.total_bytes

    def copy(self, target, source, non_blocking=False):
        if all(self.holds(each) or (non_blocking and self._is_pinned(each)) for each in (target, source)):
            self.enqueue(torch.Tensor.copy_, target, source)
            return target
        self.synchronize()
        return target if self.hollow else target.copy_(source)

    def compute(self, operation, arguments, options):
        """An operation that makes new tensors."""
        shapes = tree_map_only(torch.Tensor, lambda each: torch.empty_like(each, device="meta"), arguments)
        made = operation(*shapes, **options | ({"device": "meta"} if "device" in options else {}))
        results = tree_map_only(torch.Tensor, self.allocate, made)

        def work(results, *arguments):
            for result, value in zip(tree_leaves(results), tree_leaves(operation(*arguments, **options)), strict=True):
                result.copy_(value)

        if "empty" not in operation.name():
            self.enqueue(work, results, *arguments)
        return results

    def replay(self, graph):
        """Graphs share a pool, so one overwrites what the others have left there."""
        self.counts["replays"] += 1
        for owner, memory in () if self.hollow else self._graph_memory:
            if owner is not graph:
                self.queue.append(partial(memory.fill, POISON))
        self.queue += graph.work

    @contextmanager
    def capture(self, graph, **options):
        self.empty_cache()
        self.counts["captures"] += 1
        self.capturing = graph
        try:
            yield
        finally:
            self.capturing = None

    def _launch(self, kernel, *arguments, **options):
        with _plain_torch():
            tensors = [each for each in (*arguments, *options.values()) if isinstance(each, torch.Tensor)]
            assert all(map(self.holds, tensors)), f"{kernel.fn.__name__} is given a tensor on the host"
            self.enqueue(_interpret, kernel, *arguments, **options)

    def __enter__(self):
        cuda = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "set_device": lambda device: None,
            "device_of": lambda tensor: nullcontext(),
            "get_device_capability": lambda device=None: self.capability,
            "get_device_name": lambda device=None: "simulated card",
            "memory_reserved": lambda device=None: self.reserved_bytes,
            "is_current_stream_capturing": lambda: bool(self.capturing),
            "graph_pool_handle": lambda: (0, 1),
            "graph": self.capture,
            "CUDAGraph": type("CUDAGraph", (Graph,), {"card": self}),
            "Event": type("Event", (Event,), {"card": self}),
        } | {name: getattr(self, name) for name in ("synchronize", "empty_cache", "mem_get_info")}
        placement = Placement(self)
        self._stack = stack = ExitStack()
        stack.callback(dispatch.triton_problem.cache_clear)
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch.object(JITFunction, "run", lambda *given, **options: self._launch(*given, **options)))
        stack.enter_context(Deferral(self, placement))
        stack.enter_context(placement)
        return self

    def __exit__(self, *failure):
        self._stack.close()


def _interpret(kernel, *arguments, **options):
    """As with TRITON_INTERPRET, which is read only when Triton is imported."""
    patched = interpreter._patch_lang(tl.sum.fn)  # the interpreter undoes this only for the kernel's own module
    try:
        with patch.object(JITFunction, "__call__", lambda self, *given, **more: _interpreted(self.fn)(*given, **more)):
            _interpreted(kernel.fn).run(*arguments, **options)
    finally:
        patched.restore()


class Graph:
    card: SimulatedCard

    def __init__(self):
        self.work = []

    def replay(self):
        self.card.replay(self)


class Event:
    card: SimulatedCard

    def __init__(self, **options):
        self.reached = False

    def record(self):
        self.card.queue.append(partial(setattr, self, "reached", True))

    def synchronize(self):
        self.card.counts["event waits"] += 1
        self.card.run(until=self)

    def elapsed_time(self, later):
        assert self.reached and later.reached, "an event is timed before it is reached"
        return 1.0


class Placement(TorchFunctionMode):
    """Decides which calls are the card's, and makes its tensors say that they are on it."""

    def __init__(self, card):
        super().__init__()
        self._card, self.on_card = card, False

    def _moved(self, tensor, *arguments, copy=False, **options):
        card, (device, dtype, non_blocking, _) = self._card, torch._C._nn._parse_to(*arguments, **options)
        if arguments and isinstance(arguments[0], torch.Tensor) and card.holds(arguments[0]):
            device = CUDA
        dtype, is_on_card = dtype or tensor.dtype, card.holds(tensor)
        if device is None or (device.type == "cuda") == is_on_card:
            return self._called(torch.Tensor.to, is_on_card, (tensor, dtype), {"copy": copy})
        with _plain_torch():
            like = torch.empty_like(tensor, dtype=dtype, device="cpu" if is_on_card else "meta")
            return card.copy(like if is_on_card else card.allocate(like), tensor.detach(), non_blocking)

    def _called(self, function, on_card, arguments, options):
        self.on_card = on_card
        try:
            return function(*arguments, **options)
        finally:
            self.on_card = False

    def __torch_function__(self, function, types, arguments=(), options=None):
        card, name, options = self._card, getattr(function, "__name__", ""), dict(options or {})
        if name in ("to", "cpu"):
            return self._moved(*arguments, *(["cpu"] if name == "cpu" else []), **options)
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        on_card = any(map(card.holds, tensors))
        if on_card and name == "__get__" and function.__self__.__name__ in _WHERE:
            return _WHERE[function.__self__.__name__]
        if on_card and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_card and name == "tolist":
            return self._moved(arguments[0], "cpu").tolist()
        if on_card and name not in _MAY_MIX and any(each.dim() and not card.holds(each) for each in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        if options.pop("pin_memory", False):
            with _plain_torch():
                return card.pin(function(*arguments, **options, device="meta"))
        if options.get("device") is not None and torch.device(options["device"]).type == "cuda":
            options["device"], on_card = "cpu", True
            if name in ("tensor", "as_tensor"):
                return self._moved(function(*arguments, **options), CUDA)
        return self._called(function, on_card, arguments, options)


class Deferral(TorchDispatchMode):
    """Queues the card's operations."""

    def __init__(self, card, placement):
        super().__init__()
        self._card, self._placement = card, placement

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        card, options = self._card, options or {}
        if not self._placement.on_card:
            return operation(*arguments, **options)
        with self:
            if (result := operation.decompose(*arguments, **options)) is not NotImplemented:
                return result
        if operation is aten.copy_.default and arguments[1].dim():
            return card.copy(*arguments, **options)
        if operation.is_view or operation is aten._unsafe_view.default or torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **options)
        if operation in _NEED_VALUES:
            card.synchronize()
            value = operation(*arguments, **options)
            return card.copy(card.allocate(value), value) if isinstance(value, torch.Tensor) else value
        if operation._schema.is_mutable:
            card.enqueue(operation, *arguments, **options)
            return options.get("out", arguments[0])
        return card.compute(operation, arguments, options)
