"""The `Link` header of RFC 8288. httpx's parser splits URLs at `;` and matches `rel` literally, so it loses links."""

import re

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LINK = re.compile(rf'<([^<>]*+)>((?:[^,"<]|{_QUOTED})*+)')
_PARAMETER = re.compile(rf";\s*+([^\s;=]++)\s*+(?:=\s*+({_QUOTED}|[^;]*+))?")


def parse_link_header(header: str) -> dict[str, str]:
    """Return the first target of each lower-case relation type. A link about another resource is ignored."""
    targets: dict[str, str] = {}
    for target, parameter_text in _LINK.findall(header):
        # Reversed, because the first occurrence of a parameter applies.
        parameters = {name.lower(): value.strip(" \t\"'") for name, value in _PARAMETER.findall(parameter_text)[::-1]}
        if not parameters.get("anchor"):
            for relation in parameters.get("rel", "").lower().split():
                targets.setdefault(relation, target.strip())
    return targets
