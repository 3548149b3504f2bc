from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaException

from core.kafka.clients import OrderedProducer


def test_a_fatal_error_whose_cause_the_client_lost_is_still_a_kafka_error(kafka):
    sender = OrderedProducer()
    sender.producer = Mock(**{"flush.side_effect": SystemError("returned NULL without setting an exception")})
    with pytest.raises(KafkaException, match="fenced or had a fatal error"):
        sender.flush()
