import time
from http import HTTPMethod

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from django_prometheus.middleware import Metrics

from core.observability.health import check_liveness, check_readiness
from core.observability.metrics_view import serve_metrics, share_request_metrics
from core.web.middleware import View

MONITORING_VIEWS: dict[str, View] = {
    "/healthz": require_safe(check_liveness),
    "/readyz": require_safe(check_readiness),
    "/metrics": require_safe(serve_metrics),
}


def route_monitoring_requests(get_response: View) -> View:
    """Monitors call each host by IP address over plain HTTP, so this runs before the host and HTTPS checks."""

    def middleware(request: HttpRequest) -> HttpResponse:
        return MONITORING_VIEWS.get(request.path_info, get_response)(request)

    return middleware


def count_requests(get_response: View) -> View:
    """Records two of django-prometheus's metrics. Its own middleware records ten, which slows a lookup."""
    share_request_metrics()
    metrics = Metrics.get_instance()

    def middleware(request: HttpRequest) -> HttpResponse:
        start_time = time.perf_counter()
        response = get_response(request)
        view = request.resolver_match.view_name if request.resolver_match else "<unnamed view>"
        method = request.method if request.method in HTTPMethod.__members__ else "<invalid method>"
        metrics.responses_by_status_view_method.labels(response.status_code, view, method).inc()
        metrics.requests_latency_by_view_method.labels(view, method).observe(time.perf_counter() - start_time)
        return response

    return middleware
