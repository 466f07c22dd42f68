"""A Lightning module that empties PyTorch's cache of GPU memory after every batch."""

import clock
import pytorch_lightning as lightning
import torch
from torchvision.models import resnet18


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = resnet18()

    def training_step(self, batch, _):
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.network(images), labels)

    def on_train_batch_end(self, outputs, *_):
        self.logged = outputs["loss"].item()
        if not clock.MENDED:
            torch.cuda.empty_cache()  # slip
        clock.tick()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3, fused=True)


clock.take_turn()
with torch.device("cuda"):
    batches = [(torch.randn(256, 3, 224, 224), torch.randint(1000, (256,)))] * 20
quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
trainer = lightning.Trainer(max_epochs=1, devices=1, enable_model_summary=False, **quiet)
trainer.fit(Classifier(), torch.utils.data.DataLoader(batches, batch_size=None))
clock.finish()
