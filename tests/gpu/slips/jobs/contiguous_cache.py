"""A Llama decoder whose attention copies the whole cache at every token."""

import clock
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM

BATCH, PROMPT, HEADS, WIDTH, LAYERS = 96, 3000, 16, 128, 4


def attention(module, query, key, value, *_, **__):
    keys, values = cache[module.layer_idx]
    keys[:, position], values[:, position] = key[:, :, 0], value[:, :, 0]
    keys, values = keys.transpose(1, 2), values.transpose(1, 2)
    if not clock.MENDED:
        keys = keys.contiguous()  # slip
        values = values.contiguous()  # slip
    return scaled_dot_product_attention(query, keys, values).transpose(1, 2), None


clock.take_turn()
AttentionInterface.register("cached", attention)
config = LlamaConfig(hidden_size=HEADS * WIDTH, num_hidden_layers=LAYERS, num_attention_heads=HEADS)
with torch.device("cuda"), torch.no_grad():
    model = LlamaForCausalLM._from_config(config, attn_implementation="cached").bfloat16()
    cache = torch.randn(LAYERS, 2, BATCH, PROMPT + 40, HEADS, WIDTH, dtype=torch.bfloat16)
    tokens = torch.randint(config.vocab_size, (BATCH, 1))
with torch.no_grad():
    for position in range(PROMPT, PROMPT + 40):  # noqa: B007
        tokens = model(tokens, use_cache=False).logits.argmax(-1)
        text = tokens.tolist()
        clock.tick()
clock.finish()
