"""Sources of real projects that include torch's headers, each with the options that it needs.

Nearly every such C++ source is here. Of the CUDA sources, only those are whose time does not all
go to cicc and ptxas, which narrowing does not touch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RealSource:
    project: str
    path: str
    options: tuple[str, ...]  # of `gpubuild compile`
    device_flags: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.project}/{self.path}"

    @property
    def is_cuda(self) -> bool:
        return self.path.endswith(".cu")


def _group(
    project: str,
    folder: str,
    files: str,
    *,
    include: Sequence[str] = (),
    options: Sequence[str] = (),
    device_flags: Sequence[str] = (),
) -> list[RealSource]:
    """`files` is a list of paths below `folder`, with white space between them."""
    all_options = (*(f"-I{each}" for each in include), *options)
    return [
        RealSource(project, f"{folder}/{file}", all_options, tuple(device_flags))
        for file in files.split()
    ]


_PYG_OPTIONS = ("-DWITH_PYTHON", "-DWITH_CUDA", "-DAT_PARALLEL_OPENMP", "--openmp")
_HALF_OPERATORS = (
    "-U__CUDA_NO_HALF_OPERATORS__",
    "-U__CUDA_NO_HALF_CONVERSIONS__",
    "-U__CUDA_NO_HALF2_OPERATORS__",
    "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
)
_DEEPSPEED_KERNELS = "deepspeed/inference/v2/kernels"


def _deepspeed(
    folder: str, files: str, *include: str, options: Sequence[str] = ()
) -> list[RealSource]:
    return _group(
        "deepspeed",
        folder,
        files,
        include=include or ["csrc/includes"],
        options=["-DBF16_AVAILABLE", *options],
        device_flags=_HALF_OPERATORS,
    )


def _deepspeed_kernels(folder: str, files: str, include: str) -> list[RealSource]:
    root = f"{_DEEPSPEED_KERNELS}/{folder}"
    folders = [f"{root}/{name}" for name in include.split()]
    return _deepspeed(root, files, f"{_DEEPSPEED_KERNELS}/includes", *folders)


SOURCES = [
    *_group("torchsort", "torchsort", "isotonic_cpu.cpp isotonic_cuda.cu"),
    *_group(
        "torch-scatter",
        "csrc",
        """
        scatter.cpp segment_coo.cpp segment_csr.cpp version.cpp
        cpu/scatter_cpu.cpp cpu/segment_csr_cpu.cpp cuda/scatter_cuda.cu
        """,
        include=["csrc"],
        options=_PYG_OPTIONS,
    ),
    *_group(
        "torch-sparse",
        "csrc",
        """
        convert.cpp diag.cpp ego_sample.cpp hgt_sample.cpp metis.cpp neighbor_sample.cpp
        relabel.cpp rw.cpp saint.cpp sample.cpp spmm.cpp version.cpp
        cpu/convert_cpu.cpp cpu/diag_cpu.cpp cpu/ego_sample_cpu.cpp cpu/hgt_sample_cpu.cpp
        cpu/metis_cpu.cpp cpu/neighbor_sample_cpu.cpp cpu/relabel_cpu.cpp cpu/rw_cpu.cpp
        cpu/saint_cpu.cpp cpu/sample_cpu.cpp cpu/spmm_cpu.cpp
        cuda/convert_cuda.cu cuda/rw_cuda.cu
        """,
        include=["csrc", "third_party/parallel-hashmap"],
        options=_PYG_OPTIONS,
    ),
    *_group(
        "causal-conv1d",
        "csrc",
        "causal_conv1d.cpp causal_conv1d_update.cu",
        options=["--fast-math"],
        device_flags=_HALF_OPERATORS,
    ),
    *_group(
        "gsplat",
        "gsplat/cuda",
        """
        ext.cpp csrc/Adam.cpp csrc/Intersect.cpp csrc/Null.cpp csrc/Projection.cpp
        csrc/QuatScaleToCovar.cpp csrc/Rasterization.cpp csrc/Relocation.cpp
        csrc/SphericalHarmonics.cpp
        csrc/AdamCUDA.cu csrc/QuatScaleToCovarCUDA.cu csrc/RasterizeToIndices3DGS.cu
        csrc/NullCUDA.cu csrc/RelocationCUDA.cu csrc/SphericalHarmonicsCUDA.cu
        """,
        include=["gsplat/cuda/include", "gsplat/cuda/csrc/third_party/glm"],
        options=["--fast-math", "-DAT_PARALLEL_OPENMP", "--openmp"],
    ),
    # Its own lerp conflicts with C++20's, so some of these compile only up to torch 2.11.
    *_group(
        "nemotron-ocr",
        "cpp",
        """
        module.cpp common.cpp sparse_select/sparse_select.cpp graph_detection/encode_util.cpp
        beam_decode/beam_decode.cpp beam_decode/language_model.cpp beam_decode/ngram_lm_base.cpp
        beam_decode/kn_lm.cpp beam_decode/prefix.cpp better_grid_sample/cpu_indirect_grid_sample.cpp
        geometry_api/calc_poly_min_rrect.cpp geometry_api/geometry_api.cpp
        geometry_api/get_rel_continuation_cos.cpp geometry_api/poly_bounds_quad.cpp
        non_maximal_suppression/cpu_non_maximal_suppression.cpp
        non_maximal_suppression/non_maximal_suppression.cpp quad_rectify/quad_rectify_cpu.cpp
        text_region_grouping/dense_relations_to_graph.cpp
        text_region_grouping/text_region_grouping.cpp
        geometry_api/geometry_api_gpu.cu quad_rectify/quad_rectify_gpu.cu
        """,
        include=["cpp/trove"],
        options=["--openmp", "--simd", "avx2"],
    ),
    *_group("mamba-ssm", "csrc/selective_scan", "selective_scan.cpp"),
    *_group(
        "flash-attn",
        "csrc",
        "flash_attn/flash_api.cpp fused_dense_lib/fused_dense.cpp layer_norm/ln_api.cpp",
        include=["csrc/flash_attn/src", "csrc/cutlass/include"],
    ),
    *_deepspeed(
        "csrc",
        """
        adagrad/cpu_adagrad.cpp adam/cpu_adam.cpp adam/cpu_adam_impl.cpp lion/cpu_lion_impl.cpp
        lion/reflow_cpu_lion_impl.cpp cpu/adam/fused_adam.cpp cpu/lion/fused_lion.cpp
        """,
        options=["-D__AVX256__", "--simd", "avx2", "--host-flag=-mf16c", "--openmp"],
    ),
    *_deepspeed(
        "csrc",
        """
        adam/fused_adam_frontend.cpp lamb/fused_lamb_cuda.cpp quantization/pt_binding.cpp
        utils/tensor_cast.cpp cpu/comm/shm.cpp deepspeed4science/evoformer_attn/attention.cpp
        adam/multi_tensor_adam.cu lamb/fused_lamb_cuda_kernel.cu
        """,
    ),
    *_deepspeed(
        "csrc/pin_memory", "deepspeed_pin_tensor.cpp py_ds_pin_memory.cpp", "csrc/pin_memory"
    ),
    *_deepspeed("csrc/spatial", "csrc/pt_binding.cpp", "csrc/spatial/includes", "csrc/includes"),
    *_deepspeed(
        "csrc/fp_quantizer", "fp_quantize.cpp", "csrc/fp_quantizer/includes", "csrc/includes"
    ),
    *_deepspeed(
        "csrc/transformer/inference",
        "csrc/pt_binding.cpp",
        "csrc/transformer/inference/includes",
        "csrc/includes",
    ),
    *_deepspeed(
        "deepspeed/inference/v2/ragged",
        "csrc/ragged_ops.cpp",
        "deepspeed/inference/v2/ragged/includes",
        f"{_DEEPSPEED_KERNELS}/includes",
    ),
    *_deepspeed_kernels(
        "core_ops",
        """
        core_ops.cpp bias_activations/bias_activation.cpp cuda_layer_norm/layer_norm.cpp
        cuda_linear/linear_kernels.cpp cuda_rms_norm/rms_norm.cpp
        gated_activations/gated_activation_kernels.cpp
        """,
        "bias_activations blas_kernels cuda_layer_norm cuda_linear cuda_rms_norm gated_activations",
    ),
    *_deepspeed_kernels(
        "ragged_ops",
        """
        ragged_ops.cpp atom_builder/atom_builder.cpp blocked_flash/blocked_flash.cpp
        embed/embed.cpp linear_blocked_kv_rotary/blocked_kv_rotary.cpp
        logits_gather/logits_gather.cpp moe_gather/moe_gather.cpp moe_scatter/moe_scatter.cpp
        ragged_helpers/ragged_kernel_helpers.cpp top_k_gating/top_k_gating.cpp
        """,
        """
        atom_builder blocked_flash embed includes linear_blocked_kv_rotary logits_gather
        moe_gather moe_scatter ragged_helpers top_k_gating
        """,
    ),
]
