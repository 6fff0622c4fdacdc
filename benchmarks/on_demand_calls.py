"""Calls a built project on the GPU, from its folder: `on_demand_calls.py PROJECT RESULTS.pt`.

It prints, as JSON, the seconds of each call's first time and the milliseconds of its kernels.
"""

from __future__ import annotations

import importlib
import json
import os
import statistics
import sys
import time
import types
from collections.abc import Callable, Iterator

import torch

Calls = Iterator[tuple[str, Callable[[], torch.Tensor]]]
_CYCLES_TO_QUEUE_CALLS = 100_000_000


def _random(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True)


def _both_ways(name: str, forward: Callable[[], torch.Tensor], leaf: torch.Tensor) -> Calls:
    yield f"{name} forward", forward
    out = forward()
    gradient = torch.randn_like(out)
    yield f"{name} backward", lambda: torch.autograd.grad(out, leaf, gradient, retain_graph=True)[0]


def causal_conv1d() -> Calls:
    from causal_conv1d import causal_conv1d_fn

    for width in (4, 3):
        inputs = (_random(16, 4096, 4096), _random(4096, width), _random(4096))
        call = lambda inputs=inputs: causal_conv1d_fn(*inputs, activation="silu")  # noqa: E731
        yield from _both_ways(f"width {width}", call, inputs[0])


def mamba_ssm() -> Calls:
    # The package itself imports models, and with them much that the kernels do not need.
    package = sys.modules["mamba_ssm"] = types.ModuleType("mamba_ssm")
    package.__path__ = ["mamba_ssm"]
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

    for batch, length in ((8, 2048), (32, 512), (128, 128)):
        u, delta, z = (_random(batch, 1536, length) for _ in range(3))
        decay = (-torch.rand(1536, 16, device="cuda")).requires_grad_()
        mixing = (_random(batch, 1, 16, length) for _ in range(2))
        inputs = (u, delta, decay, *mixing, _random(1536, dtype=torch.float32), z, None, True)
        yield from _both_ways(f"length {length}", lambda i=inputs: selective_scan_fn(*i), u)
    with torch.no_grad():
        expected = selective_scan_ref(*inputs)
        torch.testing.assert_close(selective_scan_fn(*inputs), expected, rtol=2e-2, atol=1e-1)


def flash_attn() -> Calls:
    from flash_attn import flash_attn_func

    for size, dtype, causal in ((64, torch.float16, False), (128, torch.bfloat16, True)):
        qkv = [_random(4, 4096, 16, size, dtype=dtype) for _ in range(3)]
        call = lambda qkv=qkv, causal=causal: flash_attn_func(*qkv, causal=causal)  # noqa: E731
        yield from _both_ways(f"head size {size}", call, qkv[1])


def _milliseconds(call: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The GPU waits until all the calls are queued, or a short kernel would time Python.
        torch.cuda._sleep(_CYCLES_TO_QUEUE_CALLS)
        start.record()
        for _ in range(10):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 10)
    return statistics.median(times)


def _warm_up_torch() -> None:
    """torch imports much at its first custom operator and first gradient, which takes seconds."""
    importlib.import_module("torch._dynamo")
    leaf = _random(8)
    torch.autograd.grad(leaf * 2, leaf, torch.ones_like(leaf))


def main(project: str, results: str) -> None:
    sys.path.insert(0, os.getcwd())
    sys.setdlopenflags(os.RTLD_LAZY)  # a library from a sample of its sources lacks functions
    _warm_up_torch()
    torch.manual_seed(0)
    figures, outputs = {}, {}
    for name, call in globals()[project.replace("-", "_")]():
        torch.cuda.synchronize()
        start = time.perf_counter()
        output = call()
        torch.cuda.synchronize()
        figures[name] = {"first": time.perf_counter() - start, "ms": _milliseconds(call)}
        outputs[name] = output.detach().flatten()[::97].cpu()
    torch.save(outputs, results)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
