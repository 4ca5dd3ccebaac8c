"""Writes hugging_face.json: a real multi-label pipeline's answers, which the tests then read.

It needs torch, which is too large for every test run:
    pip install torch transformers && python tests/formats/hugging_face.py
"""

import json
from pathlib import Path

MODEL = "unitary/toxic-bert"
TEXTS = ["Thank you, that fixed it.", "You are a complete idiot.", "Stop it, or I will hurt you."]
ANSWERS = Path(__file__).with_suffix(".json")

if __name__ == "__main__":
    import transformers

    guard = transformers.pipeline("text-classification", MODEL)
    answers = {
        "made_with": f"{MODEL}, transformers {transformers.__version__}",
        "batch": guard(TEXTS, top_k=None),
        "one": guard(TEXTS[1], top_k=None),
        "logits": guard(TEXTS, top_k=None, function_to_apply="none"),
        "top_only": guard(TEXTS),
        "top_two": guard(TEXTS, top_k=2),
    }
    lines = (f"{json.dumps(key)}: {json.dumps(answer)}" for key, answer in answers.items())
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
