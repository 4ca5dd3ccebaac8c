"""How a model's bodies and files are read, where their keys leave that open."""

from monitor.config.values import Section


class InputConfig(Section, frozen=True):
    logits: bool = False
