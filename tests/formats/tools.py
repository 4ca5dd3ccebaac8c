"""The same labelled scores, saved as each tool would save them."""

import csv
from typing import NamedTuple

import numpy as np
import pandas as pd


class Rows(NamedTuple):
    names: list
    scores: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray

    def frame(self, pattern=None, **columns):
        """With a feature, an indicator and, if there is a pattern, a column for each class."""
        rng = np.random.default_rng(0)
        features = {
            "ratio": rng.random(len(self.truth)),
            "age": rng.integers(18, 80, len(self.truth)),
        }
        named = {pattern.format(n): self.scores[:, i] for i, n in enumerate(self.names) if pattern}
        return pd.DataFrame(features | columns | named)

    def ranked(self):
        return [sorted(zip(row, self.names, strict=True))[::-1] for row in self.scores.tolist()]


def saved(folder, write, names, scores, labels):
    path = folder / "table"
    write(Rows(names, scores, np.take(names, labels), np.take(names, scores.argmax(axis=1))), path)
    return path


def r_table(rows, path):
    frame = rows.frame(".pred_{}", obs=rows.truth).rename(columns=lambda n: n.replace(" ", "."))
    frame.index = frame.index.astype(str)
    frame.to_csv(path, sep=" ", quoting=csv.QUOTE_NONNUMERIC, index_label=False)


def bigquery(rows):
    records = [[{"label": name, "prob": score} for score, name in row] for row in rows.ranked()]
    return rows.frame(predicted_kind=rows.predicted, predicted_kind_probs=records, kind=rows.truth)


def spark(rows, path):
    def vectors(array):
        return [{"type": 1, "size": None, "indices": None, "values": row} for row in array.tolist()]

    frame = rows.frame(
        label=rows.truth.astype(float),
        rawPrediction=vectors(np.log(rows.scores + 1e-9)),
        probability=vectors(rows.scores),
        prediction=rows.predicted.astype(float),
    )
    path.mkdir()
    for number, part in enumerate((frame[:0], frame[:50], frame[50:])):
        part.to_parquet(path / f"part-{number}.parquet", index=False)
    for marker in ("_SUCCESS", ".part-0.parquet.crc"):
        (path / marker).write_text("x")


def npy(rows, path):
    with path.open("wb") as file:
        np.save(file, np.c_[rows.truth.astype(int), rows.scores])


TOOLS = {
    "pandas": lambda rows, path: rows.frame("{}", y_true=rows.truth).to_csv(path),
    "pandas, JSON": lambda rows, path: rows.frame("prob_{}", target=rows.truth).to_json(path),
    "pandas, split": lambda rows, path: rows.frame("{}_proba", y=rows.truth).to_json(
        path, orient="split"
    ),
    "pandas, records": lambda rows, path: rows.frame("proba_{}", actual=rows.truth).to_json(
        path, orient="records"
    ),
    "NannyML": lambda rows, path: rows.frame(
        "y_pred_proba_{}", y_pred=rows.predicted, y_true=rows.truth
    ).to_parquet(path),
    "tidymodels": lambda rows, path: rows.frame(
        ".pred_{}", **{".pred_class": rows.predicted}, Species=rows.truth
    ).to_csv(path, index=False),
    "R's write.table": r_table,
    "R's write.csv2": lambda rows, path: rows.frame(
        "{}", pred=rows.predicted, obs=rows.truth
    ).to_csv(path, sep=";", decimal=","),
    "KNIME": lambda rows, path: rows.frame(
        "P (kind={})", kind=rows.truth, **{"Prediction (kind)": rows.predicted}
    ).to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC),
    "MLJAR": lambda rows, path: rows.frame("prediction_{}", target=rows.truth).to_csv(path),
    "PyCaret": lambda rows, path: rows.frame(
        "prediction_score_{}", Purchase=rows.truth, prediction_label=rows.predicted
    ).to_csv(path),
    "BigQuery ML": lambda rows, path: bigquery(rows).to_json(path, orient="records", lines=True),
    "BigQuery ML, Parquet": lambda rows, path: bigquery(rows).to_parquet(path),
    "printed mappings": lambda rows, path: rows.frame(
        label=rows.truth, scores=[{name: score for score, name in row} for row in rows.ranked()]
    ).to_csv(path),
    "zero-shot": lambda rows, path: rows.frame(
        labels=[[name for _, name in row] for row in rows.ranked()],
        scores=[[score for score, _ in row] for row in rows.ranked()],
        label=rows.truth,
    ).to_csv(path),
}

BINARY_TOOLS = {
    "scikit-learn": lambda rows, path: rows.frame(
        y_true=rows.truth, y_pred=rows.predicted, y_proba=rows.scores[:, 1]
    ).to_csv(path),
    "scikit-learn, lines": lambda rows, path: rows.frame(
        y_true=rows.truth, y_pred=rows.predicted, y_score=rows.scores[:, 1]
    ).to_json(path, orient="records", lines=True),
    "MLJAR, binary": lambda rows, path: rows.frame(
        target=rows.truth, prediction=rows.scores[:, 1]
    ).to_csv(path),
    "the positive class alone": lambda rows, path: rows.frame(
        label=rows.truth, prob_1=rows.scores[:, 1]
    ).to_csv(path),
    "the negative class alone": lambda rows, path: rows.frame(
        label=rows.truth, p_0=rows.scores[:, 0]
    ).to_json(path, orient="records", lines=True),
}

NUMBERED_TOOLS = {
    "H2O": lambda rows, path: rows.frame("p{}", predict=rows.predicted, response=rows.truth).to_csv(
        path
    ),
    "Spark": spark,
    "printed arrays": lambda rows, path: rows.frame(y=rows.truth, proba=list(rows.scores)).to_csv(
        path
    ),
    "savetxt": lambda rows, path: np.savetxt(path, np.c_[rows.truth.astype(int), rows.scores]),
    "savetxt, with a header": lambda rows, path: np.savetxt(
        path, np.c_[rows.scores, rows.truth.astype(int)], header=" ".join([*rows.names, "label"])
    ),
    "npy": npy,
}
