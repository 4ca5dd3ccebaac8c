"""Find the rows in a JSON document. Its keys say which sender wrote it."""

from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.formats.bodies.tensors import SCORE_NAMES, choose_output, open_inference, shaped
from monitor.formats.cells import numbers
from monitor.formats.documents import lookup
from monitor.formats.refusal import RefusedError, show
from monitor.formats.rows import Singles, as_pairs, is_pair
from monitor.formats.schema import Schema
from monitor.quantify.scores import sum_tolerance

Rows = list[Any] | Floats

_ROW_TYPES = frozenset((list, dict))


def find_rows(document: Any, schema: Schema) -> Rows | None:
    """The rows as they were sent, or None if the document has no scores."""
    if schema.input.scores and (found := lookup(document, schema.input.scores)) is not None:
        return _own(found, schema)
    if type(document) is not dict:
        return _bare(document, schema) if type(document) is list else None
    if "scores" in document:
        if "labels" in document or "classes" in document:
            return _own(_named(document["scores"], document), schema)
        return _own(document["scores"], schema)
    if "predictions" in document:
        return _predictions(document["predictions"], schema)
    if "outputs" in document:
        return _outputs(document, schema)
    if type(data := document.get("data")) is dict and ("ndarray" in data or "tensor" in data):
        return _seldon(data, schema)
    for keys in schema.spellings:  # a line of a table
        if keys[0] in document and all(map(document.__contains__, keys)):
            return [[document[key] for key in keys]]
    if "score" in document:
        score = document["score"]
        if schema.positive is None and document.keys() == {"label", "score"}:
            raise RefusedError(
                "wrong_width",
                "if `label` is the predicted class, ask for every class's score (top_k=None). "
                "Only if `score` is always that of the same class, set positive_class",
            )
        return Singles(score if type(score) is list else [score])
    return None


def lists_bodies(document: Any, schema: Schema) -> bool:
    """Whether this is JSON Lines in all but its commas, as a data frame's records are."""
    first = document[0] if type(document) is list and document else None
    if type(first) is not dict or is_pair(first):
        return False
    return not schema.input.output and find_rows(first, schema) is not None


def no_scores(document: Any, schema: Schema) -> RefusedError:
    if type(document) is not dict:
        return RefusedError("malformed", f'{show(document)} is no body. Send {{"scores": [...]}}')
    if "instances" in document or "inputs" in document:
        return RefusedError("malformed", "this is a request to the model. Send its response")
    if document.keys() in ({"labels"}, {"label"}):
        return RefusedError("malformed", 'labels go by id. Send {"labels": {"<id>": "<class>"}}')
    remedy = "Send `scores`, or name the field in input.scores"
    if schema.input.scores:
        remedy = f"input.scores is {schema.input.scores!r}"
    return RefusedError("malformed", f"no scores among the keys {show([*document])}. {remedy}")


def _own(scores: Any, schema: Schema) -> Rows:
    """Rows, or a single one."""
    if type(scores) is not list:
        return Singles([scores]) if type(scores) in (float, int) else [scores]
    if not scores or type(scores[0]) is list:
        return scores
    if type(scores[0]) is dict:
        return [scores] if is_pair(scores[0]) else scores
    if not _ROW_TYPES.isdisjoint(map(type, scores)):
        return scores
    return Singles(scores) if schema.input.positive_only else [scores]


def _bare(items: list[Any], schema: Schema) -> Rows:
    """A list with no envelope, as Hugging Face and many small servers answer."""
    if items and type(items[0]) in _ROW_TYPES and not is_pair(items[0]):
        return _predictions(items, schema)
    if all(map(is_pair, items)) and not schema.input.logits:
        # One text's classes look just like the top labels of several texts.
        total = sum(item["score"] for item in items if type(item["score"]) is float)
        if total > 1 + sum_tolerance(len(schema.classes)):
            raise RefusedError(
                "bad_sum",
                f"scores sum to {total:.4g}, expected 1. Ask for every class of each text "
                '(top_k=None), and not for multi-label scores (function_to_apply="softmax")',
            )
    return _own(items, schema)


def _predictions(items: Any, schema: Schema) -> Rows:
    """One entry per instance: a row, a number, or a mapping of outputs."""
    if type(items) is dict:
        items = items[choose_output(items, schema)]
    if type(items) is not list:
        return Singles([items])
    if not items or (type(items[0]) is list and len(items[0]) > 1):
        return items
    items = [_instance(item, schema) if type(item) is dict else item for item in items]
    kinds = set(map(type, items))
    if kinds <= {str, bool}:
        detail = f"{show(items[0])} is a predicted label. Set the server to give probabilities"
        raise RefusedError("not_a_number", detail, len(items))
    lists = (item for item in items if type(item) is list)
    if dict not in kinds and all(len(item) == 1 and not is_pair(item[0]) for item in lists):
        return Singles(item[0] if type(item) is list else item for item in items)
    return list(items)


def _instance(item: dict[str, Any], schema: Schema) -> Any:
    if schema.input.output and (found := lookup(item, schema.input.output)) is not None:
        return found
    if is_pair(item):
        return [item]  # The predicted class's score, which must not pass for the positive one's.
    for key in SCORE_NAMES:
        if key in item and key not in schema.positions:
            return _named(item[key], item)
    if item.keys() == {"score"}:
        return item["score"]
    return item


def _named(scores: Any, owner: dict[str, Any]) -> Any:
    """Scores with their classes listed beside them, as the zero-shot pipeline's sorted ones are."""
    names = owner.get("classes", owner.get("labels"))
    if type(names) is not list or len(names) < 2 or "" in names or type(scores) is not list:
        return scores
    if _ROW_TYPES.isdisjoint(map(type, scores)):
        return as_pairs(names, scores)
    return [as_pairs(names, row) for row in scores] if "classes" in owner else scores


def _outputs(document: dict[Any, Any], schema: Schema) -> Rows | None:
    if "platform" in document and "name" in document:
        return None  # A model's metadata describes its outputs, and has none.
    outputs = document["outputs"]
    first = outputs[0] if type(outputs) is list and outputs else None
    if type(first) is not dict or "shape" not in first:
        return _predictions(outputs, schema)  # TF Serving's columnar form
    return open_inference(document, schema)


def _seldon(data: dict[str, Any], schema: Schema) -> Rows:
    names = data.get("names") or []
    rows: Rows
    if "tensor" in data:
        rows = shaped(numbers(data["tensor"]["values"]), data["tensor"]["shape"], schema)
    elif len(names) > 1:
        rows = _own(data["ndarray"], schema)
    else:
        rows = _predictions(data["ndarray"], schema)
    # Seldon calls the columns t:0, t:1... when the model has not named them.
    if len(names) < 2 or names[0] == "t:0" or tuple(names) == schema.classes:
        return rows
    return [as_pairs(names, row) for row in (rows.tolist() if type(rows) is np.ndarray else rows)]
