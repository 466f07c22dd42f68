import pytest
from support import made_up_work as names

from gpufl.model.names.roles import kind_of

AT = "void at::native::"
CASES = {
    "PRODUCT PLAIN_FLOAT32": [
        names.SGEMM,
        "volta_sgemm_128x64_nn",
        "ampere_sgemm_64x32_sliced1x4_nn",
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1>(Params)",
        "cutlass3x_sm100_simt_sgemm_f32_f32_f32_f32_f32_64x64x16_1x1x1_3_tnn_align1_bias_f32_relu",
    ],
    "PRODUCT TF32": [
        names.TF32_GEMM,
        "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x64_16x6_nt_align4>(Params)",
    ],
    "PRODUCT FLOAT64": [
        names.DGEMM,
        "volta_dgemm_128x64_nn",
        "sm90_xmma_gemm_f64f64_f64f64_f64_tn",
    ],
    "PRODUCT UNALIGNED": [
        names.ODD_GEMM,
        "volta_fp16_sgemm_fp16_128x128_nt",
        "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_32x4_tn_align1>(Params)",
    ],
    "PRODUCT OTHER": [
        names.GEMM,
        "ampere_fp16_s16816gemm_fp16_64x64_sliced1x2_ldg8_relu_f2f_stages_64x6_tn",
        "void cutlass::Kernel2<cutlass_80_tensorop_f16_s16816gemm_f16_128x128_32x4_tn_align8>(P)",
        "void gemv2T_kernel_val<int, int, float, float, float, float, 128>(float, float)",
        "sgemm_naive(float const*, float*, int)",
    ],
    "CONVOLUTION PLAIN_FLOAT32": [
        "_5x_cudnn_ampere_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148n_nt_v1",
        "sm80_xmma_fprop_implicit_gemm_f32f32_f32f32_f32_nchwkcrs_nchw_tilesize32x32x8_ffma",
    ],
    "CONVOLUTION OTHER": ["_5x_cudnn_ampere_fp16_scudnn_fp16_128x64_relu_medium_nn_v1"],
    "POINTWISE FLOAT64": [names.pointwise("MulFunctor", "double"), "cupy_exp__float64_float64"],
    # A scalar in double precision does not make the elements so.
    "POINTWISE OTHER": [
        "cupy_multiply__float32_float_float32",
        f"{AT}vectorized_elementwise_kernel<4, clamp(Iterator&, double)::{{lambda(float)#1}}>(int)",
    ],
    "OTHER OTHER": ["scale(float*, double)", "total(float const*, double*)"],
    "OTHER FLOAT64": ["relax(double const*, double*, float)"],
    "SOFTMAX OTHER": [
        names.softmax(),
        "void softmax_warp_forward<float, float, float, 9, false>()",
    ],
    "LOG_SOFTMAX OTHER": ["void softmax_warp_forward<float, float, float, 9, true, false>()"],
    "SOFTMAX UNKNOWN": ["triton_per_fused__softmax_div_1", "triton_softmax_2"],
    "FUSION UNKNOWN": ["triton_red_fused__log_softmax_4", "loop_add_fusion_2", "fusion_126"],
    "CAST FLOAT64": [names.cast("double"), "cupy_copy__float32_float64"],
    "COPY OTHER": [names.COPY, "cupy_copy__float32_float32"],
    "COPY UNKNOWN": ["memcpy DtoD"],
    "TRANSFER UNKNOWN": ["memcpy HtoD"],
    "OPTIMIZER OTHER": [names.FUSED_ADAM],
}


@pytest.mark.parametrize("expected", CASES)
def test_a_kernels_name_gives_its_role_and_precision(expected):
    found = {name: " ".join(each.name for each in kind_of(name)) for name in CASES[expected]}
    assert found == dict.fromkeys(CASES[expected], expected)
