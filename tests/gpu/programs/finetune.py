"""Fine-tunes a Llama of Hugging Face's, with random weights and tokens."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def gradient_norm(model):
    return sum(each.grad.norm().item() ** 2 for each in model.parameters()) ** 0.5


def entropy(logits):
    probabilities = logits.detach().double().softmax(-1)
    return -(probabilities * probabilities.log()).sum(-1).mean().item()


config = LlamaConfig(
    hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for step in range(10):
    tokens = torch.randint(config.vocab_size, (8, 1024)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        output = model(input_ids=tokens, labels=tokens)
    output.loss.backward()
    print(step, gradient_norm(model), entropy(output.logits))
    optimizer.step()
    optimizer.zero_grad()
