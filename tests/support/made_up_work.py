"""Real kernels' names, and a made-up process that repeats a step of them."""

from support.made_up import H100
from support.made_up_stacks import Frames

US = 1000
_AT = "at::native::"
_ARRAY = "std::array<char*, 2ul>"


def pointwise(functor, element="float"):
    return f"void {_AT}vectorized_elementwise_kernel<4, {_AT}{functor}<{element}>, {_ARRAY} >(int)"


def softmax(element="float", epilogue="SoftMaxForwardEpilogue"):
    direction = "Backward" if "Backward" in epilogue else "Forward"
    types = ", ".join([element] * 3)
    return f"void {_AT}cunn_SoftMax{direction}<4, {types}, {_AT}{epilogue}>({element}*, int)"


def _copy(loop, element):
    call = "{lambda()#3}::operator()() const::" + f"{{lambda({element})#1}}"
    return f"void {_AT}{loop}<{_AT}direct_copy_kernel_cuda(at::TensorIteratorBase&)::{call} >(int)"


def cast(element="float"):
    return _copy("unrolled_elementwise_kernel", element)


def foreach(functor):
    return f"void {_AT}multi_tensor_apply_kernel<{_AT}TensorListMetadata<2>, {functor}<float> >()"


COPY = _copy(f"elementwise_kernel<128, 4, {_AT}gpu_kernel_impl_nocast", "c10::BFloat16")
CAT = f"void {_AT}(anonymous namespace)::CatArrayBatchedCopy<{_AT}OpaqueType<2u>, int, 4>()"
ADD, MUL, EXP = map(pointwise, ("CUDAFunctor_add", "MulFunctor", "exp_kernel"))
SUM = f"void {_AT}reduce_kernel<512, 1, {_AT}ReduceOp<float, {_AT}sum_functor<float> > >()"
FUSED_ADAM = foreach("FusedAdamMathFunctor")
GEMM = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
SGEMM = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4_alignc4"
TF32_GEMM = "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x256x32_execute_kernel__5x_cublas"
DGEMM = "void cutlass::Kernel2<cutlass_80_tensorop_d884gemm_64x64_16x4_nn_align1>(Params)"
ODD_GEMM = "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1>(P)"


def repeating(launches, steps=8, gap_us=0, device=H100, streams=1, **fields):
    """Return a process that runs each (stack, kernel, microseconds) in turn, in each step.

    With several streams, each runs the same at the same time.
    """
    frames, kernels, calls, now = Frames(), [], [], 1000
    for stack, symbol, us in list(launches) * steps:
        now += gap_us * US
        for stream in range(streams):
            number = len(kernels) + 1
            work = {"symbol": symbol, "call_site": frames.site(*stack), "stream": stream}
            work["grid_x"] = 1024
            kernels.append(
                {**work, "correlation_id": number, "start_ns": now, "end_ns": now + us * US}
            )
            call = {"name": "cudaLaunchKernel", "correlation_id": number}
            calls.append({**call, "start_ns": now - 9 + stream, "end_ns": now - 8 + stream})
        now += us * US
    return frames.process(kernels=kernels, host_calls=calls, devices=(device,), **fields)
