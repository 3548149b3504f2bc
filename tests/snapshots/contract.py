"""A strict reader of the published contract. It imports nothing from Refdesk, and not its JSON library."""

import hashlib
import json
import re
from collections import defaultdict
from datetime import datetime
from decimal import Decimal

MONEY = r'"(?:0|[1-9][0-9]*)\.[0-9]{2}"'
DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME = rf'"{DATE}T[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}\.[0-9]{{3}}Z"'
ITEM = rf'\{{"sku":"[A-Z]-[0-9]{{4}}","qty":[1-9][0-9]*,"price":{MONEY}\}}'
ORDER = re.compile(
    r'\{"order_id":"[0-9]{8}-[0-9]{7}","user_id":[1-9][0-9]*,"status":"(?:created|paid|cancelled)",'
    rf'"created_at":{TIME},"updated_at":{TIME},"items_total":{MONEY},"discount":{MONEY},"delivery":{MONEY},'
    rf'"total":{MONEY},"items":\[{ITEM}(?:,{ITEM})*\],"snapshot_date":"{DATE}"\}}\n'
)


def parse_orders(content):
    orders = [_parse_order(line) for line in content.decode("ascii").splitlines(keepends=True)]
    ids, creation_times = [order["order_id"] for order in orders], [order["created_at"] for order in orders]
    assert ids == sorted(set(ids))
    assert creation_times == sorted(creation_times)
    return orders


def _parse_order(line):
    assert ORDER.fullmatch(line), line
    order = json.loads(line)
    items_total, discount, delivery, total = (
        Decimal(order[name]) for name in ("items_total", "discount", "delivery", "total")
    )
    assert items_total == sum(Decimal(item["price"]) * item["qty"] for item in order["items"])
    assert total == items_total - discount + delivery
    assert len({item["sku"] for item in order["items"]}) == len(order["items"])
    order["created_at"], order["updated_at"] = map(datetime.fromisoformat, (order["created_at"], order["updated_at"]))
    delay_seconds = (order["updated_at"] - order["created_at"]).total_seconds()
    assert delay_seconds == 0 if order["status"] == "created" else 0 < delay_seconds <= 144 * 3600
    return order


def reassemble_snapshots(messages):
    """The complete snapshots among these Kafka messages, by date, as the manual tells a reader to find them."""
    rows, complete = defaultdict(dict), {}
    for message in messages:
        date, headers = message.key().decode(), dict(message.headers())
        seen = rows[date, headers["world"]]
        seen[int(headers["row"])] = message.value()
        if "sha256" in headers:
            content = b"".join(seen[number] + b"\n" for number in range(1, int(headers["row"]) + 1))
            assert hashlib.sha256(content).hexdigest() == headers["sha256"].decode()
            complete[date] = content
    return complete
