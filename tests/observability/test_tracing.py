from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.servers import run_http_endpoint


def test_spans_reach_the_collector_that_the_environment_names(refdesk):
    program = "from opentelemetry import trace; trace.get_tracer('test').start_span('resync').end()"
    with run_http_endpoint() as collector:
        refdesk("shell", "--command", program, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})

    ((path, body),) = collector.accepted
    (sent,) = ExportTraceServiceRequest.FromString(body).resource_spans
    assert path == "/v1/traces"
    assert {a.key: a.value.string_value for a in sent.resource.attributes}["service.name"] == "refdesk"
    assert [span.name for span in sent.scope_spans[0].spans] == ["resync"]
