"""Read a YAML config strictly, and say where and why one is wrong."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

from monitor.config.daemon import DEFAULT_STATE_DIR, Config
from monitor.config.model import ModelConfig
from monitor.config.values import Section
from monitor.errors import ConfigError

Place = tuple[str | int, ...]
_PLAIN_WORDS = {
    " | null": "",
    "Expected": "expected",
    "Invalid enum": "unknown",
    "Invalid": "unknown",
    "`object`": "a mapping",
    "`array`": "a list",
    "`str`": "text",
    "`float`": "a number",
    "`int`": "a whole number",
    "`null`": "nothing",
}


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar as text, so that the classes `no` and `01` keep their spelling."""

    yaml_implicit_resolvers = {"<": [("tag:yaml.org,2002:merge", re.compile("<<$"))]}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
            if value.value in ("", "~", "null") and value.style is None:
                value.tag = "tag:yaml.org,2002:null"
        mapping = super().construct_mapping(node, deep)
        # A setting that is left empty takes its default.
        return {k: v for k, v in mapping.items() if v is not None or str(k) not in known_keys()}


def load_config(path: Path) -> Config:
    try:
        settings = yaml.load(path.read_bytes(), _TextLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the config file's path.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{path}, line {line}: {error.problem}. Mend the YAML there, using plain spaces."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not a YAML config ({error}).") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path}: expected a mapping. Start with the key `models`.")
    return build_config(settings, path.absolute().parent, str(path))


def build_config(settings: dict[str, Any], folder: Path, origin: str) -> Config:
    """Validate settings as YAML would give them. Relative paths start at `folder`."""

    def parse(kind: Any, value: Any) -> Any:
        if isinstance(value, list | dict) or "\0" in (text := str(value)):
            raise ValueError("expected one plain value here, not a list or a mapping")
        return folder / text if kind is Path else kind.parse(text)

    def convert(value: Any, kind: Any, place: Place) -> Any:
        try:
            return msgspec.convert(value, kind, strict=False, dec_hook=parse)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{origin}: {_explain(str(error), place)}.") from None

    # msgspec hides mapping keys in its error paths, so each model is tried by name first.
    if isinstance(models := settings.get("models"), dict):
        for name, model in models.items():
            convert(model, ModelConfig, ("models", name))
    config: Config = convert({"state_dir": DEFAULT_STATE_DIR, **settings}, Config, ())
    return config


def _explain(message: str, place: Place) -> str:
    cause, _, inner = message.partition(" - at `")
    where = (".".join(map(str, place)) + inner.rpartition("$")[2].rstrip("`")).lstrip(".")
    if unknown := re.search(r"unknown field `(.*)`", cause, re.DOTALL):
        close = difflib.get_close_matches(unknown[1], set(known_keys()), n=1)
        if not close:
            remedy = "Remove it; docs/config.md lists the keys"
        elif close[0] == unknown[1]:
            remedy = "It belongs at another level; see docs/config.md"
        else:
            remedy = f"Did you mean {close[0]!r}? If not, remove it"
        cause = f"unknown key {unknown[1]!r}. {remedy}"
    elif missing := re.search(r"missing required field `(.*)`", cause):
        cause = f"the key {missing[1]!r} is missing. Add it"
    elif cause.startswith("Expected `bool`"):
        cause = "expected a switch. Write true or false"
    elif cause.startswith(("Expected", "Invalid")):
        for theirs, ours in _PLAIN_WORDS.items():
            cause = cause.replace(theirs, ours)
        cause += ". docs/config.md gives the values that it takes"
    return f"{where}: {cause}" if where else cause


def known_keys(section: type[Section] = Section) -> Iterator[str]:
    yield from section.__struct_encode_fields__
    for kind in section.__subclasses__():
        yield from known_keys(kind)
