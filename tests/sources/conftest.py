import pytest

from monitor.sources.runner import Runner
from tests.sources.apache import ApacheKafka
from tests.sources.brokers import KafkaCluster, RedisServer
from tests.sources.intake import Stoppable, source_config


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def kafka_cluster():
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def apache_kafka(tmp_path_factory):
    with ApacheKafka(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture
def start():
    """Starts a runner from a source's settings and its models' intakes."""
    runners = []

    def start(settings, **intakes):
        stoppable = {model: Stoppable(intake) for model, intake in intakes.items()}
        runners.append(Runner(source_config(settings), stoppable))
        runners[-1].start()
        return runners[-1]

    yield start
    for runner in runners:
        runner.stop()
