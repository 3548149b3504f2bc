"""Maps HTTP statuses to fetch errors."""

from email.utils import parsedate_to_datetime

from ingestion.sweeps.fetching.failures import BadReply, KeyRejectedError, ThrottledError
from ingestion.sweeps.fetching.messages import Response

MAX_RETRY_AFTER_SECONDS = 24 * 3600


def raise_for_status(response: Response, *, signed: bool = True) -> None:
    # The body is never quoted: an error page may echo the key in an encoding that the redactor does not know.
    status, message = response.status, f"The supplier answered {response.status}."
    if signed and status in (401, 403):
        raise KeyRejectedError(message)
    if status == 429 or (status == 503 and "retry-after" in response.headers):
        raise ThrottledError(message, seconds=_parse_retry_after(response))
    if status >= 300:
        raise BadReply(message, is_permanent=status < 500 and status != 408, status=status)


def _parse_retry_after(response: Response) -> float | None:
    text = response.headers.get("retry-after", "").strip()
    try:
        if text.isdecimal():
            return min(float(text), MAX_RETRY_AFTER_SECONDS)
        # The supplier's Date header is the reference time, because its clock may differ from the local one.
        now = (
            parsedate_to_datetime(response.headers["date"]).timestamp()
            if "date" in response.headers
            else response.received_at
        )
        return min(max(parsedate_to_datetime(text).timestamp() - now, 0), MAX_RETRY_AFTER_SECONDS)
    except ValueError, OverflowError:
        return None
