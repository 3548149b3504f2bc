"""Lists every URL that Refdesk serves, and fills in its parameters from `sample_rows`."""

from functools import partial

import orjson
from django.urls import URLResolver, get_resolver

from config.api import api

API_PREFIX = "/api/v1/"


def iter_url_names(patterns=None, namespace=""):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLResolver):
            yield from iter_url_names(pattern.url_patterns, f"{pattern.namespace}:" if pattern.namespace else namespace)
        else:
            yield (pattern.name and namespace + pattern.name), pattern


def get_api_routes():
    paths = api.get_openapi_schema()["paths"]
    return {f"{method.upper()} {path.removeprefix(API_PREFIX)}" for path in paths for method in paths[path]}


def get_path_parameters(path, sample_rows):
    prefix = max((prefix for prefix in sample_rows.path_parameters if path.startswith(prefix)), key=len)
    return sample_rows.path_parameters[prefix]


def build_api_request(client, route, body, sample_rows):
    method, path = route.split()
    content = b"" if body is None else orjson.dumps(body)
    return partial(
        client.generic, method, path.format(**get_path_parameters(path, sample_rows)), content, "application/json"
    )
