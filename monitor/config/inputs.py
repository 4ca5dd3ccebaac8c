"""How a model's bodies and files are read, where their keys leave that open."""

from monitor.config.values import Name, Section


class InputConfig(Section, frozen=True):
    logits: bool = False
    positive_only: bool = False  # a flat list holds one score per row, not one row
    output: Name | None = None  # which of a server's outputs holds the scores
    component: Name = "predictor"  # whose copy of a KServe event counts
    names: dict[Name, Name] = {}  # noqa: RUF012 (msgspec copies it)

    # Each is a column's name, or a dotted path into a body.
    scores: Name | None = None
    verdict: Name | None = None
    confidence: Name | None = None
    timestamp: Name | None = None
    segment: Name | None = None
    id: Name | None = None
    version: Name | None = None
    label: Name | None = None
    judge_label: Name | None = None
    entity_id: Name | None = None
    sample_weight: Name | None = None

    def __post_init__(self) -> None:
        if len(set(self.names.values())) < len(self.names):
            raise ValueError("names gives two classes the same name. Give each its own")
