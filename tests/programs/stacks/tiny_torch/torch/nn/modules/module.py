"""A stand-in for nn.Module, for the Pythons that have no PyTorch installed."""


class Module:
    def __init__(self):
        self.training, self._modules = True, {}

    def __setattr__(self, name, value):
        if isinstance(value, Module) or name in self.__dict__.get("_modules", ()):
            self._modules[name] = value
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name):
        if name in self.__dict__["_modules"]:
            return self._modules[name]
        raise AttributeError(name)

    def _wrapped_call_impl(self, *arguments):
        return self._call_impl(*arguments)

    def _call_impl(self, *arguments):
        def inner():  # As in PyTorch, this makes `self` a cell.
            return self.forward(*arguments)

        return inner()

    __call__ = _wrapped_call_impl


class ModuleList(Module):
    def __init__(self, modules):
        super().__init__()
        self._modules.update((str(index), module) for index, module in enumerate(modules))

    def __getitem__(self, index):
        return self._modules[str(index)]


class Sequential(ModuleList):
    def __init__(self, *modules):
        super().__init__(modules)

    def forward(self, argument):
        for module in self._modules.values():
            argument = module(argument)
        return argument
