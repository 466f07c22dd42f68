from torch.nn.modules.module import Module, ModuleList, Sequential

__all__ = ["Module", "ModuleList", "Sequential"]
