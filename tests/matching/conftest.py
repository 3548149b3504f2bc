import pytest

from tests.matching.support import define_matched_type, load_rows, make_listing, run_matching


@pytest.fixture
def matched_products(db):
    """Matched as: the kettles a1 b1 c1; the 16 A breakers a2 b2; and a3, b3 and the ambiguous breaker c2 each alone."""
    define_matched_type()
    load_rows(
        [
            make_listing("a1", "Steel kettle 1.7 l", "Philips", "HD9350", "39"),
            make_listing("b1", "Steel kettle 1.7 l", "PHILIPS", "HD-9350", "41.5"),
            make_listing("c1", "Kettle, steel", "Philips", "hd9350"),
            make_listing("a2", "Circuit breaker S201 16 A", "ABB", "S201-C16"),
            make_listing("b2", "Circuit breaker S201 16A", "ABB", "S201C16"),
            make_listing("a3", "Circuit breaker S201 25 A", "ABB", "S201-C25"),
            make_listing("c2", "Circuit breaker S201", "ABB", "-"),
            make_listing("b3", "<b>Cordless</b> drill", "Bosch", "GSR18"),
        ]
    )
    run_matching()
