"""Advice for names that CUDA or torch removed, and that have no equivalent for a mend to supply."""

from __future__ import annotations

import re

# The fields that CUDA 13 removed from cudaDeviceProp, each with the attribute that holds its value.
_DEVICE_ATTRIBUTES = {
    "clockRate": "ClockRate",
    "computeMode": "ComputeMode",
    "deviceOverlap": "GpuOverlap",
    "kernelExecTimeoutEnabled": "KernelExecTimeout",
    "maxTexture1DLinear": "MaxTexture1DLinearWidth",
    "memoryClockRate": "MemoryClockRate",
    "singleToDoublePrecisionPerfRatio": "SingleToDoublePrecisionPerfRatio",
}
# error: class "cudaDeviceProp" has no member "clockRate"
_NO_MEMBER = re.compile(
    r"""
      cudaDeviceProp\W.*no\ member\ (?:named\ )?\W(\w+)    # NVIDIA and gcc
    | no\ member\ named\ '(\w+)'\ in\ '\w*\ ?cudaDeviceProp    # clang
    """,
    re.VERBOSE,
)
# Each name is matched where a compiler quotes it.
_EDITS = {
    r"THCudaMalloc|THCudaFree|lazyInitCUDA|THCState\w*": "torch removed THC and its state in 1.11."
    " Drop the state, and allocate with c10::cuda::CUDACachingAllocator::raw_alloc and raw_delete",
    r"(?:Counting|Constant|Transform)InputIterator|DiscardOutputIterator": "CUDA 13 removed CUB's"
    " iterators. Use thrust::counting_iterator, constant_iterator, transform_iterator or"
    " discard_iterator, whose template arguments differ",
    r"cuda(?:Bind|Unbind)Texture\w*|texture": "CUDA 12 removed texture references. Make a"
    " cudaTextureObject_t with cudaCreateTextureObject, and pass it to the kernel",
}


def edit_for_removed_name(error: str) -> str | None:
    message = error.partition("\n")[0]
    if match := _NO_MEMBER.search(message):
        field = match[1] or match[2]
        if attribute := _DEVICE_ATTRIBUTES.get(field):
            return (
                f"CUDA 13 removed cudaDeviceProp::{field}. Read it into an int with"
                f" cudaDeviceGetAttribute(&value, cudaDevAttr{attribute}, device)"
            )
    for names, edit in _EDITS.items():
        if re.search(rf"""(?:["'\u2018]|error: (?=texture is not))(?:{names})\b""", message):
            return edit
    return None
