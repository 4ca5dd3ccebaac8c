"""What several commands make of their options."""

import re
import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from monitor.config.daemon import DEFAULT_LISTEN, Config
from monitor.config.load import build_config, load_config
from monitor.config.model import ModelConfig
from monitor.config.values import Address, Duration
from monitor.errors import AdviceError, ConfigError

# The key under `input` that each option sets.
_INPUT_OPTIONS = {
    "scores": "score_column",
    "verdict": "verdict_column",
    "confidence": "confidence_column",
    "label": "label_column",
    "judge_label": "judge_column",
    "timestamp": "timestamp_column",
    "segment": "segment_column",
    "id": "id_column",
    "entity_id": "entity_column",
    "sample_weight": "weight_column",
    "logits": "logits",
    "positive_only": "positive_only",
}
_MODEL_OPTIONS = (
    *("reference", "training_prior", "positive_class", "label_sampling", "classes", "timezone"),
    *("threshold", "class_columns", *_INPUT_OPTIONS.values()),
)


def reference_settings(arguments: Namespace) -> dict[str, Any]:
    """One model's settings, from `--reference` and the options beside it."""
    settings = {key: getattr(arguments, option) for key, option in _INPUT_OPTIONS.items()}
    names = _by_class("--class-columns", arguments.class_columns, "ok=prob_0,fraud=prob_1")
    classes = arguments.classes and [name.strip() for name in arguments.classes.split(",")]
    return {
        "reference": arguments.reference,
        "training_prior": _by_class(
            "--training-prior", arguments.training_prior, "ok=0.98,fraud=0.02"
        ),
        "positive_class": arguments.positive_class,
        "threshold": arguments.threshold,
        "classes": classes,
        "timezone": arguments.timezone or "UTC",
        "labels": {"sampling": arguments.label_sampling},
        "input": settings | {"names": names or {}},
    }


def _by_class(option: str, text: str | None, example: str) -> dict[str, str] | None:
    if text is None:
        return None
    # A class such as <=50K may hold the sign, and so may a column such as P (kind=a).
    pairs = [re.split(r"(?<![<>])=", pair, maxsplit=1) for pair in text.split(",")]
    if option == "--training-prior":
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
    found = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    if "" in found or len(found) < len(pairs):
        raise ConfigError(f"{option} is {text!r}. Name each class once, as in {example}.")
    return found


def advised(error: AdviceError, arguments: Namespace, argv: Sequence[str]) -> list[str]:
    """The error's lines, with each piece of advice as the whole command that follows it."""
    options = [_as_options(each.settings) for each in error.advice]
    if arguments.config or None in options:
        return [str(error)]
    lines = [error.finding, *["Two readings fit. Pick yours."] * (len(options) > 1)]
    for each, given in zip(error.advice, filter(None, options), strict=True):
        words = [
            word
            for before, word in zip(["", *argv], argv, strict=False)
            if before not in given and word.partition("=")[0] not in given
        ]
        for option, value in given.items():
            words += [f"{option}={value}"] if value.startswith("-") else [option, value]
        lines += ["", f"{each.evidence}:", shlex.join(["prevalence-monitor", *words])]
    return lines


def _as_options(settings: dict[str, Any]) -> dict[str, str] | None:
    """None if a name holds a sign that the options divide at."""
    given = dict(settings["input"])
    names, classes = given.pop("names", {}), settings.get("classes", [])
    if any(re.search(",|(?<![<>])=", name) for name in (*names, *classes)) or "," in "".join(
        names.values()
    ):
        return None
    options = {_INPUT_OPTIONS[key]: value for key, value in given.items()} | {
        "class_columns": ",".join(map("=".join, names.items())),
        "classes": ",".join(classes),
        "positive_class": settings.get("positive_class"),
    }
    return {f"--{option.replace('_', '-')}": value for option, value in options.items() if value}


def single_model_config(
    name: str, model: dict[str, Any], arguments: Namespace, **settings: Any
) -> Config:
    settings["listen"] = getattr(arguments, "listen", None) or DEFAULT_LISTEN
    settings["no_auth"] = getattr(arguments, "no_auth", False)
    return build_config({"models": {name: model}, **settings}, Path.cwd(), "the options")


def served_config(arguments: Namespace) -> Config:
    """The config file, in which `--listen` and `--no-auth` take the place of their keys."""
    config = load_config(arguments.config)
    try:
        Address.parse(listen := arguments.listen or config.listen)
    except ValueError as error:
        raise ConfigError(f"--listen: {error}.") from None
    return replace(config, listen=listen, no_auth=arguments.no_auth or config.no_auth)


def chosen_models(config: Config, name: str | None, *, one: bool) -> dict[str, ModelConfig]:
    if name in config.models:
        return {name: config.models[name]}
    if name is not None or (one and len(config.models) > 1):
        raise ConfigError(
            f"the config has the models {list(config.models)}. Pick one with --model."
        )
    return config.models


def offline_models(arguments: Namespace, *, one: bool) -> dict[str, ModelConfig]:
    """The models that `check`, `estimate` or `replay` is to work on."""
    models, delay = _offline_models(arguments, one), getattr(arguments, "label_delay", None)
    return {name: _delayed(model, delay) for name, model in models.items()} if delay else models


def _delayed(model: ModelConfig, text: str) -> ModelConfig:
    try:
        delay = Duration.parse(text)
    except ValueError as error:
        raise ConfigError(f"--label-delay: {error}.") from None
    if not model.labels.sampling:
        raise ConfigError("--label-delay needs --label-sampling (labels.sampling in a config).")
    horizon = Duration(max(model.labels.horizon, 2 * delay))
    return replace(model, labels=replace(model.labels, delay=delay, horizon=horizon))


def _offline_models(arguments: Namespace, one: bool) -> dict[str, ModelConfig]:
    if config := arguments.config:
        for option in _MODEL_OPTIONS:
            if getattr(arguments, option):
                flag = option.replace("_", "-")
                raise ConfigError(
                    f"--{flag} is for running without a config. Set it in the config."
                )
        return chosen_models(load_config(config), arguments.model, one=one)
    if arguments.reference is None:
        config = "--config CONFIG" if arguments.command == "estimate" else "a CONFIG"
        raise ConfigError(f"{arguments.command} needs {config}, or --reference FILE.")
    name = arguments.model or "default"
    return single_model_config(name, reference_settings(arguments), arguments).models
