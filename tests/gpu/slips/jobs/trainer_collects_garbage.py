"""Hugging Face's Trainer, with a callback that collects garbage. The batches' lengths vary."""

import gc
import tempfile

import clock
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Tidy(TrainerCallback):
    def on_step_end(self, *_, **__):
        if not clock.MENDED:
            gc.collect()  # slip
        clock.tick()


def collate(rows):
    tokens = torch.stack(rows)[:, : 512 - 8 * int(rows[0][0] % 2)].contiguous()
    return {"input_ids": tokens, "labels": tokens}


clock.take_turn()
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config(n_layer=6, vocab_size=50304))
rows = list(torch.randint(50000, (32 * 16, 512)))
with tempfile.TemporaryDirectory() as folder:
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=32, max_steps=16, bf16=True, **quiet
    )
    Trainer(model, arguments, collate, rows, callbacks=[Tidy()]).train()
clock.finish()
