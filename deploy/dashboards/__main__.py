"""Write the dashboards' JSON: python -m deploy.dashboards"""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.dashboards import fleet, model


def render() -> dict[Path, str]:
    encoder = JSONEncoder(indent=2, sort_keys=True)
    boards = (fleet.build().build(), model.build().build())
    return {
        Path(__file__).with_name(f"{each.uid}.json"): encoder.encode(each) + "\n" for each in boards
    }


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text)
