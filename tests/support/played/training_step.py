"""Kernel names as PyTorch 2 gives them, and a made-up training step that launches them."""

from support.made_up import Process
from support.timeline_rows import ALL_REDUCE, call, kernel, marked, span

_LAMBDAS = "::{lambda()#1}::operator()() const::{lambda()#4}::operator()() const"


def elementwise(functor, pointers=2, width=4):
    arguments = f"{functor}, std::array<char*, {pointers}ul>"
    return (
        f"void at::native::vectorized_elementwise_kernel<{width}, {arguments} >(int, {arguments})"
    )


GELU = elementwise(
    "at::native::GeluCUDAKernelImpl(at::TensorIteratorBase&, at::native::GeluType)"
    f"{_LAMBDAS}::{{lambda(c10::BFloat16)#1}}"
)
_COPY = (
    f"at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&){_LAMBDAS}::{{lambda(float)#1}}"
)
_LOOP = (
    f"at::native::gpu_kernel_impl_nocast<{_COPY}>(at::TensorIteratorBase&, {_COPY} const&)"
    "::{lambda(int)#1}"
)
SHORT_NAMES = {
    "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT": "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT",
    GELU: "vectorized_elementwise_kernel<GeluCUDAKernelImpl, BFloat16>",
    "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, 128, 4, false, false, "
    "cutlass::bfloat16_t, Flash_kernel_traits<64, 128, 128, 4, cutlass::bfloat16_t> >, false, true>"
    "(pytorch_flash::Flash_fwd_params)": "flash_fwd_kernel<bfloat16_t>",
    elementwise("at::native::CUDAFunctor_add<float>", 3): (
        "vectorized_elementwise_kernel<CUDAFunctor_add, float>"
    ),
    elementwise(
        "at::native::AUnaryFunctor<float, float, float, "
        "at::native::binary_internal::MulFunctor<float> >"
    ): "vectorized_elementwise_kernel<MulFunctor, float>",
    f"void at::native::elementwise_kernel<128, 2, {_LOOP}>(int, {_LOOP})": (
        "elementwise_kernel<direct_copy_kernel_cuda, float>"
    ),
    "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_32x6_nn_align8>"
    "(cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_32x6_nn_align8::Params)": (
        "cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_32x6_nn_align8"
    ),
    "void at::native::(anonymous namespace)::vectorized_layer_norm_kernel<float, float, false>"
    "(int, float, float const*)": "vectorized_layer_norm_kernel<float, float, false>",
    ALL_REDUCE: "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
}


def training(steps=30, **more):
    """Each kernel is shorter than the one before. The host reads the loss after each step."""
    kernels, calls, ranges, copies, now = [], [], [], [], 0
    for _ in range(steps):
        step, begun = len(ranges) + 1, now
        for at, name in enumerate(SHORT_NAMES):
            if at == 4:
                turned = now
            length = 900_000 // (at + 2)
            calls.append(call(now, len(calls) + 1, thread=1 + (at >= 4), length=4000))
            shape = {"block_x": 256, "grid_x": 4096, "registers": 32 * (4 - at % 4)}
            kernels.append(kernel(now + 5000, now + length, name, len(calls), **shape))
            now += length
        calls.append(call(now - 100_000, len(calls) + 1, name="cudaMemcpy", length=110_000))
        copies.append(span(now, now + 2000, kind="DtoH", bytes=4, correlation_id=len(calls)))
        ranges += [
            marked(begun, now + 400_000, "step", step),
            marked(begun, turned, "forward", step + 1, parent_id=step, flops=10**11),
            marked(turned, now, "backward", step + 2, parent_id=step),
        ]
        now += 400_000
    return Process(kernels=kernels, host_calls=calls, ranges=ranges, memcpys=copies, **more)


def uneven_steps(**more):
    """Return 12 steps of 1 ms, except that step 0 takes 5 ms and step 7 takes 3 ms."""
    kernels, now = [], 0
    for step in range(12):
        for name, length in (("first", {0: 4600, 7: 2600}.get(step, 600)), ("second", 400)):
            kernels.append(kernel(now, now := now + 1000 * length, name, len(kernels) + 1))
    return Process(kernels=kernels, **more)
