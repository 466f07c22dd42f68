"""Launches a kernel from inside each module of a Hugging Face model, and prints their paths.

The kernel `module7` belongs to the module on line 7 of the output, counting from 0.
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from witness import CONTEXT, host

sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 100}
device = "cuda" if torch.cuda.is_available() else "cpu"
model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=3, **sizes)).to(device)
for number, (path, module) in enumerate(model.named_modules(prefix="LlamaForCausalLM")):
    print(path)

    def launch(*_, kernel=f"module{number}"):
        host.use(CONTEXT)
        host.launch(kernel)

    module.register_forward_pre_hook(launch)

tokens = torch.ones(1, 8, dtype=torch.long, device=device)
model.generate(tokens, max_new_tokens=2)
model.gradient_checkpointing_enable()
model(tokens, labels=tokens).loss.backward()
host.sync()
