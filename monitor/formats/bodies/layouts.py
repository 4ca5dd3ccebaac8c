"""Find the rows in a JSON document. Its keys say which sender wrote it."""

from itertools import chain
from typing import Any

import numpy as np

from monitor.errors import RefusedError, show
from monitor.formats.answers import AZURE_KEY
from monitor.formats.bodies.tensors import (
    SCORE_NAMES,
    choose_output,
    in_groups,
    open_inference,
    shaped,
)
from monitor.formats.cells import is_number, numbers, numbers_or_blanks
from monitor.formats.collector import with_other_class
from monitor.formats.message import lookup
from monitor.formats.ordering import (
    CLASS_NAMING_KEYS,
    SentScores,
    Singles,
    is_printed,
    name_rows,
    pair_keys,
)
from monitor.formats.schema import AS_VERDICTS, Schema
from monitor.quantify.scores import sum_tolerance

_ROW_TYPES: frozenset[type] = frozenset((list, dict))
_SCALARS = frozenset((float, int, bool, type(None)))
_BATCH_KEYS = ("results", "data")  # where else servers list their answers
_CONFIDENCE_KEYS = ("score", "scores", "confidence")
_PREDICTION_KEYS = ("prediction", "pred", "predicted", "predicted_label", "predicted_class")
_ABOUT_A_SCORE = frozenset((*CLASS_NAMING_KEYS, *_PREDICTION_KEYS, "column"))
# Hardly any threshold is so high that a row with this score is predicted negative.
_SURELY_POSITIVE = 0.9


def find_rows(document: Any, schema: Schema) -> SentScores | None:
    """The rows as they were sent, or None if the document has neither scores nor verdicts."""
    if not schema.reads_verdicts:
        return _scores(document, schema)
    rows = _scores(document, schema) if schema.reads_scores else None
    if rows is not None or (count := _count_verdicts(document, schema)) is None:
        return rows
    return np.full((count, len(schema.classes)), np.nan)  # for the collector to look up


def as_verdict_body(document: Any) -> Any:
    """A body that is nothing but a verdict, or a list of them, as one with that field."""
    if type(document) is dict:
        answered = AZURE_KEY in document and "verdict" not in document
        return document | {"verdict": document} if answered else document
    listed = type(document) is list and _ROW_TYPES.isdisjoint(map(type, document))
    return {"verdict": document} if listed or type(document) in (str, int, bool) else document


def _count_verdicts(document: Any, schema: Schema) -> int | None:
    if type(document := as_verdict_body(document)) is not dict:
        return None
    of_classes = (key for key, (field, _) in schema.class_fields.items() if field == "verdict")
    for key in chain(schema.keys_of("verdict"), of_classes):
        if (found := lookup(document, key)) is not None or key in document:
            return len(found) if type(found) is list else 1
    return None


def _scores(document: Any, schema: Schema) -> SentScores | None:
    if schema.input.scores and (rows := _at_path(document, schema)) is not None:
        return rows
    if type(document) is not dict:
        return _bare(document, schema) if type(document) is list else None
    key = "scores" if "scores" in document else "predictions"
    if key in document:
        if key == "scores":
            return _under(document, key, schema)
        rows = _predictions(document[key], schema)
        return name_rows(rows, document, schema) if len(document) > 1 else rows
    if "outputs" in document:
        return _outputs(document, schema)
    if type(data := document.get("data")) is dict and ("ndarray" in data or "tensor" in data):
        return _seldon(data, schema)
    if keys := schema.class_keys(document):  # a line of a table
        row = list(map(document.get, keys))
        if list in map(type, row):
            return _by_column(row)
        if len(document) > len(keys) and not schema.multi_label:
            _refuse_new_class(document, keys, row)
        return [row]
    if "score" in document:
        score = document["score"]
        if not _ABOUT_A_SCORE.isdisjoint(document):
            if _is_linear_learner(document) and type(score) is list:
                return [score]
            _refuse_top_label(document, "score", schema)
            if schema.multi_label and "column" in document:
                return _own({document["column"]: score}, schema)
            if (position := _class_of_column(document.get("column"), schema)) is not None:
                given = numbers(score if type(score) is list else [score])
                return with_other_class(given, position, schema)
        return Singles(score if type(score) is list else (score,))
    return _less_usual(document, schema)


def _class_of_column(column: Any, schema: Schema) -> int | None:
    """Which of two classes a column of single scores is named after, if any."""
    named = column is not None and not is_number(column) and len(schema.classes) == 2
    return schema.position(column) if named else None


def _less_usual(document: dict[str, Any], schema: Schema) -> SentScores | None:
    for key in (schema.input.output, *SCORE_NAMES):
        if type(document.get(key)) in _ROW_TYPES:  # type: ignore[arg-type]
            return _under(document, str(key), schema)
    for key in _BATCH_KEYS:
        if type(items := document.get(key)) is list and items and _is_answer(items[0], schema):
            return name_rows(_predictions(items, schema), document, schema)
    return None


def _is_answer(item: Any, schema: Schema) -> bool:
    if type(item) is list:
        return bool(item) and pair_keys(item[0], schema) is not None
    if type(item) is not dict:
        return False
    return pair_keys(item, schema) is not None or _instance(item, schema) is not item


def lists_bodies(document: Any, schema: Schema) -> bool:
    """Whether this is JSON Lines in all but its commas, as a data frame's records are."""
    first = document[0] if type(document) is list and document else None
    if type(first) is not dict:
        return False
    if schema.reads_verdicts and _count_verdicts(first, schema):
        return True
    if not schema.table and pair_keys(first, schema):
        return False
    if "specversion" in first or "captureData" in first:
        return True
    return not schema.input.output and find_rows(first, schema) is not None


def label_is_truth(document: dict[str, Any], schema: Schema) -> bool:
    """Beside a server's own keys, `label` is the class that the model predicts."""
    if schema.table or "label" in schema.paths or schema.class_keys(document):
        return True
    listed = type(document["label"]) in _ROW_TYPES or is_printed(document["label"])
    if not schema.reads_scores or (schema.multi_label and listed):
        return True
    if schema.input.scores and (found := lookup(document, schema.input.scores)) is not None:
        return not is_number(found) or schema.input.scores not in _CONFIDENCE_KEYS
    return type(document.get("scores")) in _ROW_TYPES or "predictions" in document


def no_scores(document: Any, schema: Schema) -> RefusedError:
    if not schema.reads_scores:
        return RefusedError(
            "malformed",
            f"the reference has verdicts, but {show(document)} has no "
            f"{schema.keys_of('verdict')[0]!r}. Name the field in input.verdict, and any "
            "confidence in input.confidence",
        )
    if type(document) is not dict:
        return RefusedError("malformed", f'{show(document)} is no body. Send {{"scores": [...]}}')
    if document.keys() & {"verdict", AZURE_KEY}:
        return RefusedError(
            "malformed", "this is a verdict, but the reference has scores. Give both the same"
        )
    if "instances" in document or "inputs" in document:
        return RefusedError("malformed", "this is a request to the model. Send its response")
    if pair_keys(document, schema):
        return top_label()
    if document.keys() & {"labels", "label"} and not _ROW_TYPES & {*map(type, document.values())}:
        return RefusedError(
            "malformed",
            'true labels go by id. Send {"labels": {"<id>": "<class>"}}. If this is a predicted '
            f"label, send every class's probability instead. {AS_VERDICTS}",
        )
    remedy = "Send `scores`, or name the field in input.scores"
    if schema.input.scores:
        remedy = f"input.scores is {schema.input.scores!r}"
    return RefusedError("malformed", f"no scores among the keys {show([*document])}. {remedy}")


def _refuse_top_label(owner: dict[str, Any], key: str, schema: Schema) -> None:
    """The confidence in whichever class won must not pass for the positive class's score."""
    if schema.table or schema.input.positive_only or schema.input.label == "label":
        return
    if type(scores := owner[key]) is list:
        if owner.get("label") is not None:
            raise top_label(len(scores))
    elif key in _CONFIDENCE_KEYS:
        if pair_keys(owner, schema):
            raise top_label()
        if type(scores) is float and _SURELY_POSITIVE < scores <= 1 and not schema.input.logits:
            predicted = {schema.position(owner[key]) for key in _PREDICTION_KEYS if key in owner}
            if predicted - {None, schema.positive_index}:
                raise top_label()


def top_label(rows: int = 1) -> RefusedError:
    return RefusedError(
        "wrong_width",
        "a label with one score may be the predicted class and its confidence. Send every class's "
        "score (top_k=None). If the score is always that of positive_class, set input.label: label "
        "(--label-column label) for a true label, or input.positive_only for a predicted one. "
        + AS_VERDICTS,
        rows,
    )


def _refuse_new_class(document: dict[str, Any], keys: tuple[str, ...], row: list[Any]) -> None:
    """A further p_<class> that holds what the model's classes leave of 1."""
    try:
        left = 1 - sum(row)
    except (TypeError, OverflowError):
        return
    if left > 1e-6 and left > (slack := sum_tolerance(len(keys))):
        for key, value in document.items():
            fills = type(value) is float and abs(value - left) <= slack
            if fills and key not in keys and str(key).startswith("p_"):
                detail = f"{show(key)} is a class that the reference lacks. Add it there"
                raise RefusedError("unknown_class", detail)


def batch_in_path(document: Any, path: str, schema: Schema) -> tuple[str, Any] | None:
    """The start of a path such as `data.0.probs`, and its list, if that 0 is one row of several."""
    steps = path.split(".")
    for index in (index for index, step in enumerate(steps) if step == "0"):
        items = lookup(document, ".".join(steps[:index])) if index else document
        if type(items) is not list or len(items) < 2:
            continue
        if type(first := items[0]) in _ROW_TYPES:
            several_outputs = type(first) is dict and "shape" in first
            if several_outputs or lookup(items, ".".join(["1", *steps[index + 1 :]])) is None:
                continue
        elif len(items) == len(schema.classes) and not schema.input.positive_only:
            continue  # The list is one row, and the path picks its first class.
        return ".".join(steps[: index + 1]), items
    return None


def _at_path(document: Any, schema: Schema) -> SentScores | None:
    path = schema.input.scores or ""
    if (found := lookup(document, path)) is None:
        return None
    if type(document) is dict and path in document:
        return _under(document, path, schema)
    if "0" in path and (batch := batch_in_path(document, path, schema)):
        start, items = batch
        if not (rest := path[len(start) + 1 :]) or pair_keys(items[0], schema):
            rows = _predictions(items, schema)
        else:
            rows = _rows([_row_at(item, rest, schema) for item in items])
    else:
        above, _, key = path.rpartition(".")
        if type(owner := lookup(document, above)) is dict:
            rows = _under(owner, key, schema)
        else:
            rows = _own(found, schema)
    return name_rows(rows, document, schema) if type(document) is dict else rows


def _row_at(item: Any, path: str, schema: Schema) -> Any:
    row = lookup(item, path)
    owner = lookup(item, path.rpartition(".")[0]) if "." in path else item
    if type(row) is list and type(owner) is dict and len(owner) > 1:
        named: Any = name_rows([row], owner, schema)
        return named[0]
    return row


def _under(owner: dict[str, Any], key: str, schema: Schema) -> SentScores:
    scores = owner[key]
    rows = _own(scores, schema)
    if len(owner) == 1:
        return rows
    if type(rows) is Singles:
        _refuse_top_label(owner, key, schema)
    for other in owner.values():
        if type(other) is list and other is not scores:
            if type(rows) is Singles and len(rows) == len(schema.classes):
                # Names say that these are one row's scores, whatever input.positive_only says.
                named: Any = name_rows([scores], owner, schema)
                return rows if named[0] is scores or "label" in owner else named
            return name_rows(rows, owner, schema)
    return rows


def _own(scores: Any, schema: Schema) -> SentScores:
    """Rows, or a single one."""
    if type(scores) is not list:
        if type(scores) is dict and (keys := schema.class_keys(scores)):
            columns = list(map(scores.get, keys))
            if list in map(type, columns) and (schema.multi_label or len(scores) == len(keys)):
                return _by_column(columns)
        elif type(scores) is dict:
            return _rows([_instance(scores, schema)])
        return Singles([scores]) if is_number(scores) else [scores]
    if not scores:
        return []
    if type(first := scores[0]) in _ROW_TYPES:
        return _predictions(scores, schema)
    if is_printed(first) or not _ROW_TYPES.isdisjoint(map(type, scores)):
        return scores
    return Singles(scores) if schema.input.positive_only else [scores]


def _by_column(columns: list[Any]) -> SentScores:
    """None stands for a class that every row lacks."""
    lengths = [len(column) for column in columns if column is not None]
    if len(set(lengths)) > 1:
        raise RefusedError("malformed", "the classes' lists differ in length", lengths[0])
    return np.column_stack([numbers_or_blanks(each or [None] * lengths[0]) for each in columns])


def _bare(items: Any, schema: Schema) -> SentScores:
    """A list with no envelope, as Hugging Face and many small servers answer."""
    if not items or type(items[0]) not in _ROW_TYPES:
        return _own(items, schema)
    keys = pair_keys(items[0], schema) if type(items[0]) is dict else None
    if (
        keys
        and len(items) <= len(schema.classes)
        and not (schema.input.logits or schema.multi_label)
    ):
        # One text's classes look just like the top labels of several texts.
        total = sum(score for item in items if type(score := item[keys[1]]) is float)
        if total > 1 + sum_tolerance(len(schema.classes)):
            raise RefusedError(
                "bad_sum",
                f"scores sum to {total:.4g}, expected 1. Ask for every class of each text "
                "(top_k=None). For multi-label scores, give the reference label_<class> columns",
            )
    return _predictions(items, schema)


def _predictions(items: Any, schema: Schema) -> SentScores:
    """One entry per instance: a row, a number, or a mapping of outputs."""
    if type(items) is dict:
        if items.keys().isdisjoint(SCORE_NAMES) and schema.class_keys(items):
            return _own(items, schema)
        key = choose_output(items, schema)
        if len(items) == 1:
            return _predictions(items[key], schema)
        if type(scores := items[key]) is list and scores and type(scores[0]) is float:
            named: Any = name_rows([scores], items, schema)
            if named[0] is not scores or _named_in_order(items, scores, schema):
                return named  # type: ignore[no-any-return]
        return name_rows(_predictions(scores, schema), items, schema, columnar=True)
    if type(items) is not list:
        return Singles([items])
    if not items:
        return []
    first, width = items[0], len(schema.classes)
    if type(first) is list and len(first) > 1 and type(first[0]) is not str:
        return items
    if type(first) is dict and len(first) == width and first.keys() <= schema.positions.keys():
        return items
    if keys := pair_keys(first, schema):  # a record for each class, row after row
        if schema.multi_label:  # whose model may know more classes than its reference
            width = len({pair[keys[0]] for pair in items})
        if len(items) % width:
            return [[pair] for pair in items]
        return in_groups(items, width)
    worded = type(first) in (str, bool) and not is_printed(first)
    if worded and (not is_number(first) or schema.position(first) is not None):
        detail = f"{show(first)} is a predicted label. Set the server to give probabilities"
        detail += f". {AS_VERDICTS}"
        raise RefusedError("not_a_number", detail, len(items))
    return cell_rows(items, schema)


def cell_rows(items: list[Any], schema: Schema) -> SentScores:
    """Exactly one row for each item."""
    return _rows([_instance(item, schema) if type(item) is dict else item for item in items])


def _named_in_order(outputs: dict[str, Any], scores: list[Any], schema: Schema) -> bool:
    return len(scores) == len(schema.classes) and [*schema.classes] in outputs.values()


def _rows(items: list[Any]) -> SentScores:
    """Rows, or single scores if no item holds more than one number."""
    singles = Singles()
    for item in items:
        while type(item) is list and len(item) == 1:
            item = item[0]
        if type(item) is list or not (type(item) in _SCALARS or is_number(item)):
            return items
        singles.append(item)
    return singles


def _instance(item: dict[str, Any], schema: Schema) -> Any:
    output = schema.input.output
    if output and lookup(item, output) is not None and "indices" not in item:
        return [item] if pair_keys(item, schema) else _row_at(item, output, schema)
    for key in SCORE_NAMES:
        if key in item and key not in schema.positions:
            row = item[key]
            if type(row) is not list:
                return [item] if pair_keys(item, schema) else row
            for other in item.values():
                if type(other) is list and other is not row:
                    return _row_at(item, key, schema)
            return row
    if "score" in item:
        if len(item) == 1:
            return item["score"]
        if pair_keys(item, schema):
            return [item]  # The predicted class's score, which is refused as a partial row.
        if _is_linear_learner(item):
            _refuse_top_label(item, "score", schema)
            return item["score"]
    return item


def _is_linear_learner(answer: dict[str, Any]) -> bool:
    """SageMaker's gives one row: the positive class's `score`, or a list of every class's."""
    return len(answer) == 2 and is_number(answer.get("predicted_label"))


def _outputs(document: dict[Any, Any], schema: Schema) -> SentScores | None:
    if "platform" in document and "name" in document:
        return None  # A model's metadata describes its outputs, and has none.
    outputs = document["outputs"]
    first = outputs[0] if type(outputs) is list and outputs else None
    if type(first) is not dict or "shape" not in first:
        rows = _predictions(outputs, schema)  # TF Serving's columnar form
        return name_rows(rows, document, schema) if len(document) > 1 else rows
    return open_inference(document, schema)


def _seldon(data: dict[str, Any], schema: Schema) -> SentScores:
    names = data.get("names") or []
    if "tensor" in data:
        rows = shaped(data["tensor"]["values"], data["tensor"]["shape"], schema)
    elif len(names) > 1:
        rows = _own(data["ndarray"], schema)
    else:
        rows = _predictions(data["ndarray"], schema)
    # Seldon calls the columns t:0, t:1... when the model has not named them.
    if len(names) < 2 or names[0] == "t:0" or tuple(names) == schema.classes:
        return rows
    return name_rows(rows, {"classes": names}, schema)
