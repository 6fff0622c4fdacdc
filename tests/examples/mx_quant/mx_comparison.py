"""Run as a script: compares each of mx_quant's seven kernels with its NumPy path."""

import sys

import numpy as np


def hard_values(random_blocks):
    """Zeros, denormals, ties, NaN, infinities and every exponent, with a ragged last block."""
    random = np.random.default_rng(0)

    def floats(bits):
        return np.asarray(bits, np.uint32).view(np.float32)

    special = [np.nan, -np.nan, np.inf, -np.inf, floats([0x7F800001])[0], np.finfo("f4").max]
    blocks = [np.zeros(32), -np.zeros(32), floats(range(32)), floats(2 ** np.arange(32))]
    blocks += [floats(random.integers(0, 2**23, 32) | (random.integers(0, 2, 32) << 31))]
    blocks += [np.insert(np.ones(31, "f4"), 5 * n, value) for n, value in enumerate(special)]
    for top in range(255):
        fields = np.maximum(top - random.geometric(0.2, 32) + 1, 0)
        # Five bits of mantissa make many ties, and one step either way just misses them.
        bits = np.clip((fields << 23 | random.integers(0, 32, 32) << 18) + top % 3 - 1, 0, None)
        blocks.append(floats(bits | random.integers(0, 2, 32) << 31))
    blocks += [random.normal(size=32 * random_blocks), floats(random.integers(0, 2**32, 320))]
    blocks.append([1.5, -0.0, 1e-40, 3.0, -7.0])
    return np.concatenate([np.asarray(block, np.float32) for block in blocks])


def _same(what, ours, reference):
    assert ours.dtype == reference.dtype and ours.shape == reference.shape, what
    wrong = np.flatnonzero(ours.view(np.uint8) != reference.view(np.uint8))
    assert not wrong.size, f"{what}: {wrong.size} bytes differ, the first at {wrong[0]}"


def compare(values, bits):
    import mx_quant as mx

    reference = mx.quantize(values, bits, device="cpu")
    _same(f"exponents {bits}", mx.exponents(values, bits, "gpu"), reference.scales)
    fused = mx.quantize(values, bits, device="gpu")
    _same(f"fused scales {bits}", fused.scales, reference.scales)
    _same(f"fused codes {bits}", fused.codes, reference.codes)
    for scales in (reference.scales, np.roll(reference.scales, 7), reference.scales ^ 1):
        ours, theirs = (mx.quantize(values, bits, scales, device) for device in ("gpu", "cpu"))
        _same(f"quantize {bits}", ours.codes, theirs.codes)
    _same(f"dequantize {bits}", mx.dequantize(reference, "gpu"), mx.dequantize(reference, "cpu"))


def compare_every_code(bits):
    import mx_quant as mx

    count = 256 * 256 if bits == 8 else 256 * 32
    scales = np.repeat(np.arange(256, dtype=np.uint8), count // 256 // 32)
    codes = np.arange(256) if bits == 8 else np.arange(16) * 0x11
    every = mx.Quantized(scales, np.tile(codes.astype(np.uint8), 256), (count,), bits)
    _same(f"every code {bits}", mx.dequantize(every, "gpu"), mx.dequantize(every, "cpu"))


if __name__ == "__main__":
    values = hard_values(int(sys.argv[1]))
    for bits in (8, 4):
        for part in (values, values[:0], values[-1:], values[-33:], values[-256:], values[-258:]):
            compare(part, bits)
        compare_every_code(bits)
    print("equal")
