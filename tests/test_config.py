import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.config.load import build_config, known_keys, load_config
from monitor.config.values import Address, Duration
from monitor.errors import ConfigError
from tests.support import ROOT


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "config.yaml")

    return load


def model(text):
    return f"models:\n  m: {{reference: r.csv, {text}}}"


def test_defaults_and_relative_paths(load, tmp_path):
    config = load("\ufeffmodels: {m: {reference: data/r.csv, version: null}}")
    m = config.models["m"]
    assert (config.address, config.state_dir) == (
        ("127.0.0.1", 19464),
        tmp_path / "prevalence-state",
    )
    assert (m.reference, m.interval, m.version) == (tmp_path / "data/r.csv", 10, None)
    assert (m.alert.tolerance, m.alert.false_alarm_every) == (1.25, 30 * 86400)


@pytest.mark.parametrize("names", [("no", "yes"), ("01", "1.10"), ("null", "True"), ("on", "1e3")])
def test_class_names_keep_their_spelling(load, names):
    first, second = names
    text = f"classes: [{first}, {second}], training_prior: {{{second}: 0.1, {first}: .9}}"
    m = load(model(f"{text}, positive_class: {second}, version: 1.10")).models["m"]
    assert (m.classes, m.positive_class, m.version) == (names, second, "1.10")
    assert m.training_prior == {first: 0.9, second: 0.1}


@pytest.mark.parametrize(("word", "value"), [("true", True), ("False", False)])
def test_switches(load, word, value):
    assert load(f"no_auth: {word}\n{model('')}").no_auth is value


def test_models_can_share_settings_by_anchor(load):
    config = load(
        "models:\n  a: &base {reference: r.csv, window: 5m}\n  b: {<<: *base, window: 900}"
    )
    assert (config.models["a"].window_seconds, config.models["b"].window_rows) == (300, 900)


@pytest.mark.parametrize(
    ("text", "seconds"), [("200ms", 0.2), ("1.5h", 5400), ("1h30m", 5400), ("30d", 2_592_000)]
)
def test_durations(text, seconds):
    assert Duration.parse(text) == seconds


@pytest.mark.parametrize("text", ["127.0.0.1:80", "[::1]:80", "localhost:0"])
def test_addresses(text):
    assert str(Address.parse(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (model("windw: 5m"), "models.m: unknown key 'windw'. Did you mean 'window'?"),
        (model("tolerance: 2"), "models.m: unknown key 'tolerance'. It belongs at another level"),
        (model("alert: {tolerance: 0.5}"), "models.m.alert.tolerance: expected a number >= 1.0"),
        (model("training_prior: {a: 98, b: 2}"), "gives 'a' the share 98. Write a fraction"),
        (model("interval: 10"), "models.m.interval: '10' is not a duration. Write one like"),
        (model("window: soon"), "window is 'soon'. Write auto, a number of rows, or a duration"),
        (model("window: 5m, window: 1h"), "line 2: 'window' is given twice"),
        (model("calibration: platt"), "models.m.calibration: unknown value 'platt'"),
        (model("timezone: Paris"), "Write one like Europe/Paris"),
        (model("classes: [a, a]"), "each once"),
        (model("sources: [{type: redis, url: 'redis://x'}]"), "the key 'stream' is missing"),
        (model("labels: {delay: 40d}"), "Raise horizon"),
        ("models: {m: {training_prior: {a: 0.5, b: 0.5}}}", "no reference is given"),
        ("models: {m: }", "models.m"),
        ("models: {a/b: {reference: r.csv}}", "cannot stand in a URL"),
        (f"listen: 8080\n{model('')}", "'8080' is not HOST:PORT"),
        (f"no_auth: no\n{model('')}", "no_auth: expected a switch. Write true or false"),
        (model("windw: "), "unknown key 'windw'"),
        ("models: [", "line 1"),
        ("", "Start with the key `models`"),
    ],
)
def test_errors_give_place_cause_and_remedy(load, text, message):
    with pytest.raises(ConfigError, match=r"config\.yaml") as raised:
        load(text)
    assert message in str(raised.value)


WORDS = st.sampled_from([*sorted(set(known_keys())), "auto", "5m", "0.5", "nan", "1e999", "\0", ""])
VALUES = st.recursive(
    WORDS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.dictionaries(WORDS, VALUES, max_size=2))
def test_any_settings_give_a_config_or_a_refusal(settings):
    with contextlib.suppress(ConfigError):
        config = build_config({"models": {"m": {"reference": "r", **settings}}}, ROOT, "test")
        assert config.models["m"].max_age > 0


@settings(max_examples=300)
@given(text=st.text("model:s{}[]&*!<-? \n\t,'\"\\0a%", max_size=30))
def test_any_text_is_refused_cleanly(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.yaml"
    path.write_text(f"models: {text}")
    with pytest.raises(ConfigError):
        load_config(path)


def test_the_example_states_the_defaults(load):
    example = load_config(ROOT / "config/example.yaml")
    (name,) = yaml.safe_load((ROOT / "config/example.yaml").read_text())["models"]
    plain = build_config({"models": {name: {"reference": "holdout.csv"}}}, ROOT / "config", "test")
    assert example == plain
