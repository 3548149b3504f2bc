import re
from typing import Any

import orjson
from django.http import HttpRequest
from ninja.parser import Parser
from ninja.renderers import BaseRenderer

_ESCAPED_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")


class OrjsonParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        if _ESCAPED_NUL.search(request.body):
            raise ValueError("text cannot contain a NUL character")
        return orjson.loads(request.body)


class OrjsonRenderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        # `str` keeps a Decimal exact.
        return orjson.dumps(data, default=str, option=orjson.OPT_UTC_Z)
