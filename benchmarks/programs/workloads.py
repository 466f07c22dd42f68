"""The work that is profiled. Each function runs `count` units of it, and waits for the GPU."""

from __future__ import annotations

import ctypes
import importlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache

GRAPH_NODES = 100
THREADS = 8
_PROMPT_TOKENS, _CACHE_TOKENS = 128, 512
_LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
}


@cache
def _storm() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["BENCHMARK_STORM"])


def _check(error: int) -> None:
    if error:
        raise RuntimeError(f"CUDA error {error}")


def storm(count: int) -> None:
    _check(_storm().storm(1, count))


def threads(count: int) -> None:
    _check(_storm().storm(THREADS, count // THREADS))


def graph(count: int) -> None:
    _check(_storm().replay(GRAPH_NODES, 0, count // GRAPH_NODES))


def graph_3us(count: int) -> None:
    _check(_storm().replay(GRAPH_NODES, 3, count // GRAPH_NODES))


def wide(count: int) -> None:
    _check(ctypes.CDLL(os.environ["BENCHMARK_WIDE"]).run_wide(count))


def tensors(count: int) -> None:
    import torch

    like = torch.empty(128, device="cuda")
    for _ in range(count):
        torch.empty_like(like)


@cache
def _trainer(workload: str) -> Callable[[int], None]:
    import torch
    from torch import nn

    torch.manual_seed(0)
    with torch.device("cuda"):
        if workload == "gemm_bound":
            layers = [each for _ in range(6) for each in (nn.Linear(4096, 4096), nn.GELU())]
            model, batch = nn.Sequential(*layers).bfloat16(), torch.randn(8192, 4096).bfloat16()
            optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        else:
            width, tokens = (128, 32) if workload == "launch_bound" else (1024, 1024)
            layers = [
                nn.TransformerEncoderLayer(width, width // 32, 2 * width, batch_first=True)
                for _ in range(6)
            ]
            model, batch = nn.Sequential(*layers), torch.randn(8, tokens, width)
            optimizer = torch.optim.AdamW(model.parameters())

    def train(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()

    return train


def launch_bound(count: int) -> None:
    _trainer("launch_bound")(count)


def host_bound(count: int) -> None:
    """Each step first runs Python for some milliseconds, as a data loader without workers does."""
    for _ in range(count):
        for _ in range(100):
            statistics.pstdev(range(200))
        _trainer("launch_bound")(1)


def host_operators(count: int) -> None:
    """Dispatch tiny operators on the CPU, which is like a launch-bound step and calls no CUDA."""
    import torch

    values = torch.ones(4, requires_grad=True)
    for _ in range(count):
        (values * values).sum()


def idle(count: int) -> None:
    time.sleep(count)


def gemm_bound(count: int) -> None:
    _trainer("gemm_bound")(count)


def transformer(count: int) -> None:
    _trainer("transformer")(count)


def large_kernels(count: int) -> None:
    """Each step runs eight different kernels, of 0.05 to 1 ms on an H100."""
    import torch
    from torch.nn import functional

    with torch.device("cuda"):
        floats, halves = torch.randn(8192, 8192), torch.randn(8192, 4096).bfloat16()
        heads = torch.randn(8, 32, 1024, 128).bfloat16()
    for _ in range(count):
        halves @ halves.T
        floats + 1
        floats.softmax(-1)
        functional.layer_norm(floats, [8192])
        floats.sum(-1)
        floats.T.contiguous()
        functional.gelu(heads)
        functional.scaled_dot_product_attention(heads, heads, heads)
    torch.cuda.synchronize()


def finetune(count: int) -> None:
    """Train a Llama of 170 million parameters, with random weights and tokens."""
    import torch

    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(**_LLAMA)
    with torch.device("cuda"):
        model, tokens = transformers.LlamaForCausalLM(config), torch.randint(32_000, (8, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for _ in range(count):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


@cache
def _llama_step() -> Callable[[], float]:
    import torch

    transformers = importlib.import_module("transformers")
    torch.manual_seed(0)
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**_LLAMA, use_cache=False)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    batch = torch.randint(config.vocab_size, (4, 256)).pin_memory()

    def step() -> float:
        tokens = batch.to("cuda", non_blocking=True)
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def training(count: int) -> None:
    """Train that Llama in bfloat16 as Hugging Face's Trainer would, and read each loss."""
    for _ in range(count):
        _llama_step()()


def _qwen_tokens() -> Iterator[int]:
    import torch

    transformers = importlib.import_module("transformers")
    config = transformers.Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        prompt = torch.randint(config.vocab_size, (1, _PROMPT_TOKENS))
    model.eval().requires_grad_(False)
    past = transformers.StaticCache(config, max_cache_len=_CACHE_TOKENS)
    token = prompt[:, :1].clone()

    def predict(tokens: torch.Tensor) -> None:
        logits = model(input_ids=tokens, past_key_values=past, logits_to_keep=1).logits
        token.copy_(logits.argmax(-1))

    predict(prompt)
    predict(token)  # This loads the kernels that the graph will hold.
    replayed = torch.cuda.CUDAGraph()
    with torch.cuda.graph(replayed):
        predict(token)
    while True:
        past.reset()
        predict(prompt)
        for _ in range(_CACHE_TOKENS - _PROMPT_TOKENS):
            replayed.replay()
            yield int(token.item())


_generated = _qwen_tokens()


def decode(count: int) -> None:
    """Generate with a model of Qwen2.5-0.5B's shape. Each token is a replay, and is read back."""
    for _ in range(count):
        next(_generated)
