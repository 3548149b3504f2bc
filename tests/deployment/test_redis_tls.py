from tests.support.certificates import create_certificate
from tests.support.extra_services import run_tls_redis

CONNECT_PROGRAM = """
from celery import current_app
from django.core.cache import cache
for connect in (lambda: cache.get("x"), lambda: current_app.connection_for_write().channel().client.ping()):
    try:
        connect()
        print("connected")
    except Exception as error:
        print("rejected" if "certificate verify failed" in str(error) else error)
"""


def test_the_cache_and_celery_verify_the_certificate_and_host_name_of_redis(refdesk, tmp_path):
    certificate, certificate_with_key = create_certificate(tmp_path, "redis")

    def connect(url):
        return refdesk("shell", "--verbosity=0", "--command", CONNECT_PROGRAM, env={"REDIS_URL": url}).stdout.split()

    with run_tls_redis(tmp_path, certificate_with_key) as port:
        assert connect(f"rediss://127.0.0.1:{port}/0") == ["rejected"] * 2
        assert connect(f"rediss://localhost:{port}/0?ssl_ca_certs={certificate}") == ["rejected"] * 2
        assert connect(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}") == ["connected"] * 2
