"""The source on a cluster that asks for a client certificate, and our topics on another that asks for a password."""

from contextlib import ExitStack

import httpx
import orjson
import pytest

from sandbox.services.base import LOOPBACK, find_free_port, is_port_open
from sandbox.services.kafka import Kafka
from tests.support.certificates import create_certificate
from tests.support.kafka import read_topic, send_messages
from tests.support.waiting import wait_until

PASSWORD = "pa$$ w0rd=#"
LOGIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def clusters(real_kafka, tmp_path_factory):
    """Each cluster, which the test reaches in plain text, with the settings by which Refdesk reaches it."""
    directory = tmp_path_factory.mktemp("clusters")
    (source_crt, source_pem), (target_crt, target_pem), (client_crt, client_pem) = (
        create_certificate(directory, name) for name in ("source", "target", "client")
    )
    source_port, target_port = find_free_port(), find_free_port()
    source = Kafka(
        directory / "source",
        listeners={"SSL": source_port},
        settings={
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": source_pem,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": client_crt,
            "ssl.client.auth": "required",
        },
    )
    target = Kafka(
        directory / "target",
        listeners={"SASL_SSL": target_port},
        settings={
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": target_pem,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{LOGIN_MODULE} required user_refdesk="{PASSWORD}";',
        },
    )
    environment = {
        "REFDESK_SOURCE_KAFKA_BOOTSTRAP_SERVERS": f"{LOOPBACK}:{source_port}",
        "REFDESK_SOURCE_KAFKA_SECURITY_PROTOCOL": "SSL",
        "REFDESK_SOURCE_KAFKA_SSL_CA_LOCATION": source_crt,
        "REFDESK_SOURCE_KAFKA_SSL_CERTIFICATE_LOCATION": client_crt,
        "REFDESK_SOURCE_KAFKA_SSL_KEY_LOCATION": client_pem,
        "KAFKA_BOOTSTRAP_SERVERS": f"{LOOPBACK}:{target_port}",
        "REFDESK_KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
        "REFDESK_KAFKA_SSL_CA_LOCATION": target_crt,
        "REFDESK_KAFKA_SASL_MECHANISM": "PLAIN",
        "REFDESK_KAFKA_SASL_USERNAME": "refdesk",
        "REFDESK_KAFKA_SASL_PASSWORD": PASSWORD,
    }
    with ExitStack() as cleanup:
        for cluster in (source, target):
            cleanup.callback(cluster.launch().reap, timeout=0)
        source.start()
        target.start()
        yield {"bootstrap.servers": source.address}, {"bootstrap.servers": target.address}, environment


def test_an_event_crosses_from_the_sources_cluster_to_ours(clusters, spawn):
    source, target, environment = clusters
    send_messages("handbooks.after-country", [("1", {"id": "1", "name": "Namibia", "alpha2": "NA"})], **source)
    spawn("worker", "consumer", env=environment)
    publisher = spawn("worker", "publisher", env=environment)

    (published,) = wait_until(lambda: read_topic("pin.handbook.country.v1", **target), interval=0.5)

    assert orjson.loads(published.value())["name"] == "Namibia"
    assert read_topic("pin.handbook.country.v1", **source) == []
    assert PASSWORD not in publisher.read_output()


def test_a_wrong_password_and_an_untrusted_broker_are_not_ready_and_the_log_says_why(clusters, spawn):
    wrong_settings = {
        "REFDESK_KAFKA_SASL_PASSWORD": "mistyped",
        "REFDESK_SOURCE_KAFKA_SSL_CA_LOCATION": clusters[2]["REFDESK_KAFKA_SSL_CA_LOCATION"],
    }
    address = f"{LOOPBACK}:{(port := find_free_port())}"
    web = spawn("serve", "--bind", address, "--workers=1", env=clusters[2] | wrong_settings)
    web.wait_until(lambda: is_port_open(port))

    assert httpx.get(f"http://{address}/readyz", timeout=60).json()["down"] == ["kafka", "source_kafka"]
    assert "Invalid username or password" in web.read_output()
    assert "certificate verify failed" in web.read_output()
    assert "mistyped" not in web.read_output()
