import pytest

from monitor.sources.runner import Pump
from tests.sources.brokers import KafkaCluster, RedisServer
from tests.sources.intake import source_config


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def kafka_cluster():
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture
def start():
    """Starts a pump from a source's settings and its models' intakes."""
    pumps = []

    def start(settings, **intakes):
        pumps.append(Pump(source_config(settings), intakes))
        pumps[-1].start()
        return pumps[-1]

    yield start
    for pump in pumps:
        pump.stop()
