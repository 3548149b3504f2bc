"""The documented reads. Each function returns JSON, without the prose that is generated at read time."""

import csv
import hashlib
import html
import io
import re
from datetime import datetime, timedelta
from urllib.parse import quote

import orjson

from tests.upgrade.comparison import remove_keys

RUNS = "admin/handbook/resync-runs"
DEAD_LETTERS = "admin/handbook/dead-letters"
DEAD_LETTER_STATUSES = ("open", "replayed", "discarded", "settled")
RUN_PROSE = ("next_step", "warnings", "summary")
# Counters, and the gauges that do not depend on the current time.
STORED_METRIC = re.compile(
    r"(handbook|refdesk)_\w+_total|handbook_(archived_)?entries|handbook_resync_candidates_pending|refdesk_alerts_open"
    r"|refdesk_sweep_\w+|refdesk_source_\w+"
)


def get_json(api, path, **parameters):
    """Return the response body or, for an error, its status and code."""
    response = api.get(path, params=parameters or None)
    if response.is_success:
        return response.json()
    assert response.is_client_error, f"GET {response.url} returned {response.status_code}: {response.text}"
    return {"status": response.status_code, "code": response.json()["code"]}


def post_json(api, path, **body):
    response = api.post(path, json=body)
    assert response.is_success, f"POST {path} returned {response.status_code}: {response.text}"
    return response.json()


def get_items(api, path, **parameters):
    """Return the items of all pages. The page size is small so that the cursors are used."""
    items, cursor = [], {}
    while True:
        page = get_json(api, path, limit=20, **parameters, **cursor)
        assert "items" in page, f"GET {path} with {parameters} returned {page}"
        items += page["items"]
        if not page["next"]:
            return items
        cursor = {"cursor": page["next"]}


def read_entries(api, manifest):
    return {
        f"{name}:{entry_id}": get_json(api, f"handbook/{name}/{quote(entry_id)}")
        for name, entry_ids in manifest["entry_ids"].items()
        for entry_id in entry_ids
    }


def read_history(api, manifest):
    """Read each entry at the time of each of its changes, and one microsecond before."""
    states = {}
    for name, entry_id, changed_at in manifest["changes"]:
        for microseconds in (1, 0):
            as_of = (datetime.fromisoformat(changed_at) - timedelta(microseconds=microseconds)).isoformat()
            states[f"{name}:{entry_id} at {as_of}"] = get_json(api, f"handbook/{name}/{quote(entry_id)}", as_of=as_of)
    return states


def read_lookups(api, manifest):
    results = {}
    for name, entry_ids in manifest["entry_ids"].items():
        results[f"list {name}"] = get_items(api, f"handbook/{name}")
        results[f"resolve {name}"] = post_json(api, f"internal/handbook/{name}/resolve", ids=entry_ids)
    for name, parameters in manifest["searches"]:
        results[f"search {name} {parameters}"] = get_items(api, f"handbook/{name}", **parameters)
    return results


def read_sync_state(api):
    return remove_keys(get_json(api, "admin/handbook/sync-state"), "consumer_alive", *RUN_PROSE)


def read_runs(api):
    runs = get_items(api, RUNS)
    for run in runs:
        run["candidates"] = get_items(api, f"{RUNS}/{run['id']}/candidates")
        run["groups"] = get_json(api, f"{RUNS}/{run['id']}/groups")["items"]
    return remove_keys(runs, *RUN_PROSE)


def read_dead_letters(api):
    return {
        status: [get_json(api, f"{DEAD_LETTERS}/{item['id']}") for item in get_items(api, DEAD_LETTERS, status=status)]
        for status in DEAD_LETTER_STATUSES
    }


def read_jobs(api, manifest):
    return {
        f"job {job_id}": remove_keys(get_json(api, f"jobs/{job_id}"), "note")
        | {"errors": get_items(api, f"jobs/{job_id}/errors")}
        for job_id in manifest["job_ids"]
    }


def read_sources(api, manifest):
    offers = {
        f"offers of {customer or 'the system'}": get_items(api, "offers", customer=customer, delisted="true")
        for customer in ("", *manifest["customers"])
    }
    return {"sources": get_items(api, "sources"), "listed offers": get_items(api, "offers"), **offers}


def read_matching(api, manifest):
    return {
        f"{name} {resource}": get_items(api, f"matching/{name}/{resource}")
        for name in manifest["entity_types"]
        for resource in ("reviews", "decisions")
    }


def read_exports(installation, commands):
    exports = {}
    for arguments in commands:
        output = installation.run_command(*arguments)
        rows = csv.DictReader(io.StringIO(output)) if "csv" in arguments else map(orjson.loads, output.splitlines())
        exports[" ".join(arguments)] = list(rows)
    return exports


def read_tokens(installation, manifest):
    """Return each token's status for a read, and for operations that need a role and name a run that does not exist."""
    statuses = {}
    for name, token in manifest["tokens"].items():
        with installation.create_client(token) as api:
            statuses[name] = {
                "read": api.get("jobs").status_code,
                "operate": api.post(f"{RUNS}/999999/close").status_code,
                "decide": api.post(f"{RUNS}/999999/decisions/999999/undo").status_code,
            }
    return statuses


def read_metrics(installation, api):
    lines = api.get(f"{installation.url}/metrics").raise_for_status().text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {sample: float(value) for sample, value in samples if STORED_METRIC.fullmatch(sample.partition("{")[0])}


def read_admin(installation, manifest):
    """Log in with a stored password. Return whether each page shows its stored values, and each download's hash."""
    with installation.create_client() as client:
        client.get("/admin/login/").raise_for_status()
        form = {**manifest["login"], "csrfmiddlewaretoken": client.cookies["csrftoken"], "next": "/admin/"}
        assert client.post("/admin/login/", data=form).url.path == "/admin/", "The stored password was refused."
        results = {}
        for path, values in manifest["admin_pages"].items():
            response = client.get(path)
            text = html.unescape(response.text)
            results[path] = {"status": response.status_code} | {value: value in text for value in values}
        for path in manifest["admin_downloads"]:
            results[path] = hashlib.sha256(client.get(path).raise_for_status().content).hexdigest()
    return results
