"""The examples in docs/connecting.md and docs/files.md."""

import json
import re

import msgspec
import pytest
import yaml

from monitor.config.inputs import InputConfig
from monitor.config.load import build_config
from monitor.formats.bodies.decode import decode
from monitor.formats.schema import Schema
from tests.formats.senders import message
from tests.formats.test_decode import SIX, read
from tests.support import ROOT

PAGE = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("connecting.md", "files.md"))
SETTINGS = [
    settings
    for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    + re.findall("`(input: .*?)`", PAGE)
    if not (settings := yaml.safe_load(text)).keys() & {"spec"}
]


def model(settings):
    models = {"fraud": {"reference": "holdout.csv", "positive_class": "fraud", **settings}}
    return build_config({"models": models}, ROOT, "docs").models["fraud"]


@pytest.mark.parametrize("settings", SETTINGS)
def test_settings_are_valid(settings):
    assert Schema.with_classes(model(settings), ("ok", "fraud")).classes == ("ok", "fraud")


def test_every_input_setting_is_listed():
    table = PAGE.partition("## Input settings")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))
    assert sorted(listed) == sorted(field.name for field in msgspec.structs.fields(InputConfig))


def test_own_bodies_are_accepted():
    bodies = re.findall(r'`(\{"(?:scores?|p_ok)".*?)`', PAGE)
    batch = read(*map(json.loads, bodies))
    assert set(batch.origins.tolist()) == set(range(len(bodies))) != set()
    assert not batch.rejections


def test_the_application_log():
    line = re.search(r'\{"result".*', PAGE)[0].encode()
    batch = decode([message(line)], Schema.with_classes(model(SETTINGS[0]), ("ok", "fraud")))
    assert batch.scores[0] == pytest.approx([0.9, 0.1])
    assert batch.times.tolist() == [SIX + 0.123456]
