from collections import Counter

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_ready_chunks
from ingestion.sweeps.offers.queries import find_offers
from ingestion.sweeps.services.sweeps import start_sweep
from sandbox.suppliers.registration import register_source
from sandbox.suppliers.server import Response

FAST_RETRIES = "limits = { retry_seconds = 0.001, attempts = 2 }\n"
# Disables the hold on large delistings, so that only the evidence of the end protects a SKU.
NO_HOLD = FAST_RETRIES.replace(" }", ", delist_percent = 100 }")
HEADER_AUTH = 'auth = { type = "header", name = "X-Api-Key" }\n'
QUERY_AUTH = 'auth = { type = "query", name = "api_key" }\n'
LOGIN_AUTH = 'auth = { type = "login", path = "/v1/login", username_field = "user", token = "token" }\n'
PAGES = '{ type = "page", param = "page", size_param = "limit", size = 10 }'
OFFSETS = '{ type = "offset", param = "offset", size_param = "limit", size = 10 }'
CURSORS = '{ type = "cursor", param = "cursor", next = "next_cursor", size_param = "limit", size = 10 }'
LINKS = '{ type = "link", next = "next", size_param = "limit", size = 10 }'


def build_acme_settings(*, paging=PAGES, auth=HEADER_AUTH, top=FAST_RETRIES, catalog="", fields=""):
    """Ten rows a page and five SKUs a batch."""
    return f"""{auth}{top}
[catalog]
path = "/v1/products"
rows = "items"
paging = {paging}
fields = {{ sku = "id", name = "title", brand = "maker.name"{fields} }}
{catalog}

[prices]
path = "/v1/offers"
query = {{ ids = "{{skus}}" }}
rows = "items"
paging = {{ type = "batch", size = 5 }}

[prices.fields]
sku = "id"
price = "price.amount"
currency = "price.currency"
warehouses = "stock"
warehouse = "depot"
quantity = "units"
"""


def add_source(simulator, *, name="", keys=None, entity_type=None, **settings):
    text = build_acme_settings(**settings)
    return register_source(simulator, get_system_user(), name=name, settings=text, keys=keys, entity_type=entity_type)


def run_sweep(source, kind="", **options):
    job = start_sweep(source_name=source.name, kind=kind, acting_user=get_system_user(), **options)
    run_ready_chunks()
    job.refresh_from_db()
    source.refresh_from_db()
    return job


def get_stored_offers(source, customer=""):
    """Each listed SKU's price and stock."""
    return {offer.sku: (offer.price, offer.stock) for offer in find_offers(source=source.name, customer=customer)}


def get_expected_offers(simulator, account=None):
    """Return the simulator's own prices and stock, in the format of `get_stored_offers`."""
    account = account or simulator.accounts[0]
    return {
        sku: (simulator.get_price(item, account), simulator.get_stock(item, account))
        for sku, item in simulator.item_by_sku.items()
    }


def get_error_reasons(job):
    return list(job.row_errors.order_by("id").values_list("reason", flat=True))


def count_responses(simulator, path):
    """How often each page under the path was served."""
    requests = (request for request in simulator.log if request.status == 200 and request.path == path)
    return Counter(tuple(sorted(request.query.items())) for request in requests)


def get_start_row(request):
    """Return the index of the first row that `request` asks for, under any paging type."""
    query = request.query
    return int(query.get("cursor", "at").removeprefix("at") or query.get("offset", 0)) + 10 * (
        int(query.get("page", 1)) - 1
    )


def match_page(number):
    return lambda request: request.path == "/v1/products" and request.query.get("page") == str(number)


def match_batch(sku):
    return lambda request: sku in request.query.get("ids", "")


def intercept_requests(simulator, matches, response, *, times=None):
    """Replace the response to matching requests. `response` may be a function of the request."""
    remaining = iter(range(times or 10**9))

    def intercept(request):
        if matches(request) and next(remaining, None) is not None:
            return response(request) if callable(response) else response
        return None

    simulator.intercept = intercept


def edit_response(simulator, edit):
    """Return a handler for `intercept_requests` that applies `edit` to the supplier's response body."""

    def respond(request):
        body = simulator.route_request(request).body
        edit(body)
        return Response(body)

    return respond


def clear_interceptor(simulator):
    simulator.intercept = lambda request: None
