"""What a team would write for itself: FastAPI with a deque, a counter and ADWIN. Stores nothing."""

from collections import deque

from fastapi import FastAPI
from prometheus_client import Counter
from pydantic import BaseModel
from river.drift import ADWIN

app = FastAPI()
window, detector = deque(maxlen=100_000), ADWIN()
rows_total = Counter("rows", "Rows accepted.")


class Body(BaseModel):
    scores: list[list[float]]


class Answer(BaseModel):
    accepted: int
    rejected: int = 0


@app.post("/v1/models/{model}/scores")
async def take(model: str, body: Body) -> Answer:
    window.extend(body.scores)
    rows_total.inc(len(body.scores))
    for row in body.scores:
        detector.update(row[-1])
    return Answer(accepted=len(body.scores))
