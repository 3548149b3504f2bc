from pathlib import Path

from ninja.openapi.docs import ABS_TPL_PATH, Swagger


class LocalSwagger(Swagger):
    """Ninja loads Swagger UI from a CDN unless it is in INSTALLED_APPS. This always uses its bundled copy."""

    template_cdn = str(Path(ABS_TPL_PATH, "swagger.html"))
