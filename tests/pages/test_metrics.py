"""A scrape, read back by prometheus-client's own parser."""

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from monitor.export.metrics import render
from tests.pages.scenes import report


def test_names_come_back_as_they_were(scene):
    mix = {'a "b" \\': 0.25, "c\nx 1} é": 0.75}
    scene.tick(report(mix, mix))
    status = scene.status()
    status = replace(status, models=(replace(status.models[0], name="x\r y"),))
    families = {each.name: each for each in text_string_to_metric_families(render(status).decode())}
    samples = families["prevalence_estimate_ratio"].samples
    assert {each.labels["class"]: each.value for each in samples} == mix
    assert {each.labels["model"] for each in samples} == {"x\r y"}
    assert families["prevalence_rejected_rows"].type == "counter"
    assert "process_cpu_seconds" in families
