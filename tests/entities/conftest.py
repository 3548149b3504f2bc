import pytest

from tests.entities.support import create_entries, define_entity_type


@pytest.fixture
def product(db):
    create_entries(
        "country",
        {"id": "1", "name": "Namibia", "alpha2": "NA", "alpha3": "NAM"},
        {"id": "2", "name": "Germany", "alpha2": "DE"},
    )
    return define_entity_type(
        "product",
        "{brand} {title}",
        title={"kind": "text", "required": True},
        brand="name",
        price="number",
        since="date",
        origin="country",
        maker={"kind": "reference", "to": "company"},
    )
