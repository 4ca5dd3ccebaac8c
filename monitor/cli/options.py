"""What several commands make of their options."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from monitor.config.daemon import DEFAULT_LISTEN, Config
from monitor.config.load import build_config, load_config
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError


def reference_settings(arguments: Namespace) -> dict[str, Any]:
    """One model's settings, from `--reference` and the options beside it."""
    prior = None
    if arguments.training_prior is not None:
        pairs = [pair.rpartition("=") for pair in arguments.training_prior.split(",")]
        prior = {name.strip(): share.strip() for name, _, share in pairs}
        if "" in prior or len(prior) < len(pairs):
            raise ConfigError(
                f"--training-prior is {arguments.training_prior!r}. "
                "Name each class once, as in ok=0.98,fraud=0.02."
            )
    return {
        "reference": arguments.reference,
        "training_prior": prior,
        "positive_class": arguments.positive_class,
        "labels": {"sampling": arguments.label_sampling},
    }


def single_model_config(
    name: str, model: dict[str, Any], arguments: Namespace, **settings: Any
) -> Config:
    settings["listen"] = getattr(arguments, "listen", None) or DEFAULT_LISTEN
    settings["no_auth"] = getattr(arguments, "no_auth", False)
    return build_config({"models": {name: model}, **settings}, Path.cwd(), "the options")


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
    if config := getattr(arguments, "config", None):
        return chosen_models(load_config(config), arguments.model, one=one)
    return single_model_config("default", reference_settings(arguments), arguments).models
