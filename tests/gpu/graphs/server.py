"""A small decode loop, as a server has it: a graph for each batch size, and sampling outside."""

import torch

import gpufl

WIDTH, WORDS, TOKENS = 1024, 8192, 40


def captured(model, batch):
    tokens = torch.zeros(batch, dtype=torch.long, device="cuda")
    model(tokens)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = model(tokens)
    return graph, tokens, logits


def generate(graph, tokens, logits):
    for _ in range(TOKENS):
        with gpufl.range("token"):
            graph.replay()
            tokens.copy_(logits.argmax(-1))
            tokens.tolist()


with torch.inference_mode():
    layers = [torch.nn.Embedding(WORDS, WIDTH)]
    for _ in range(24):
        layers += [torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(WIDTH, WORDS)).to("cuda", torch.bfloat16)
    for request in [captured(model, batch) for batch in (1, 16)]:
        generate(*request)
