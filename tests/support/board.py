"""Steers and watches the stand-in GPUs. fakes/board.h and fakes/nvml.cpp list what can be set."""


class Board:
    """Once it is made, all that `machine` runs shares the GPUs' state through it."""

    def __init__(self, machine):
        self.folder = machine.folder / "board"
        self.folder.mkdir()
        (self.folder / "calls").touch()
        machine.variables["FAKE_BOARD"] = str(self.folder)

    def _post(self, name, text):
        with open(self.folder / name, "a") as file:
            file.write(text)

    def set(self, card=0, **values):
        self._post("values", "".join(f"{card} {name} {value}\n" for name, value in values.items()))

    def xid(self, code, card=0, instance=0):
        self._post("xids", f"{card} {code} {instance}\n")

    def calls(self, prefix="nvml"):
        """The NVML calls made so far, in order."""
        return [n for n in (self.folder / "calls").read_text().split() if n.startswith(prefix)]
