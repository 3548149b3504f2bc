"""Synthetic records with known duplicates, for measuring matching. Each row's `entity_id` is the ground truth."""

import random
import string
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, islice, product

Row = dict[str, str]

PERSON = {
    "full_name": "name",
    "given_name": "name",
    "surname": "name",
    "born": "date",
    "street": "text",
    "town": "name",
    "postcode": "identifier",
}
PRODUCT = {"title": "text", "brand": "name", "mpn": "identifier", "price": "number"}

SYLLABLES = ["".join(letters) for letters in product("bdfghklmnprstvz", "aeiou", ["", "", "l", "n", "r"])]
BRANDS = ["Voltera Electric", "Amperio", "Nordkraft", "Lumex", "Halden Controls", "Ostra", "Kestrel"]
DEVICES = [("Circuit breaker", "MCB"), ("Residual current device", "RCD"), ("Switch disconnector", "Isolator")]
# Each supplier's title format.
TITLE_FORMATS = [
    "{device} {series} {poles}P {curve}{amps}",
    "{brand} {short} {poles}P {amps}A curve {curve} {series}",
    "{device} {poles}-pole {amps} A {curve} {series}",
    "{series} {device} {curve}{amps} {poles}P 6kA",
]


def generate_people(count: int, *, duplicated: float = 0.3, seed: int = 0) -> list[Row]:
    """One source, in which the fraction `duplicated` of the people have duplicates, with typos and missing values."""
    return list(islice(_iter_people(random.Random(seed), count, duplicated), count))


def _iter_people(rng: random.Random, count: int, duplicated: float) -> Iterator[Row]:
    given_names, surnames, streets, towns = (
        _iter_zipf_words(rng, count // divisor + 100) for divisor in (100, 5, 10, 50)
    )
    for entity in range(count):
        town = next(towns)
        person = {
            "given_name": next(given_names),
            "surname": next(surnames),
            "born": f"{rng.randint(1930, 2010)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
            "street": f"{rng.randint(1, 200)} {next(streets)} {rng.choice(['Road', 'Street', 'Lane'])}",
            "town": town,
            "postcode": f"{town[:3].upper()} {rng.randint(100, 999)}",
        }
        for copy in range(rng.randint(2, 4) if rng.random() < duplicated else 1):
            row = dict(person)
            for name in rng.sample(sorted(person), 2 if copy else 0):
                row[name] = "" if name == "born" or rng.random() < 0.3 else _add_typo(rng, row[name])
            row["full_name"] = f"{row['given_name']} {row['surname']}".strip()
            yield _add_identity(rng, row, "register", entity)


def generate_products(count: int, *, listed: float = 0.6, unnumbered: float = 0.1, seed: int = 0) -> list[Row]:
    """Four suppliers each list the fraction `listed` of a variant catalog. The fraction `unnumbered` has mpn "-"."""
    return list(islice(_iter_products(random.Random(seed), listed, unnumbered), count))


def _iter_products(rng: random.Random, listed: float, unnumbered: float) -> Iterator[Row]:
    while True:
        brand, (device, short), cost = rng.choice(BRANDS), rng.choice(DEVICES), rng.uniform(3, 90)
        series = "".join(rng.choices(string.ascii_uppercase, k=3)) + str(rng.randint(10, 999))
        ratings = rng.sample([6, 10, 16, 20, 25, 32, 40, 63], rng.randint(2, 6))
        for poles, curve, amps in product(rng.sample(range(1, 5), 2), rng.sample("BCD", rng.randint(1, 2)), ratings):
            mpn = f"{series}-{poles}{curve}{amps}"
            words = {"brand": brand, "device": device, "short": short, "series": series}
            for supplier, title in enumerate(TITLE_FORMATS):
                if rng.random() < listed:
                    row = {
                        "title": title.format(poles=poles, curve=curve, amps=amps, **words),
                        "brand": brand.split()[0].upper() if supplier == 2 else brand,
                        "mpn": "-" if rng.random() < unnumbered else mpn.replace("-", " " * (supplier % 2)),
                        "price": f"{cost * poles * (1 + amps / 100) * rng.uniform(0.9, 1.1):.2f}",
                    }
                    yield _add_identity(rng, row, f"supplier{supplier}", mpn)


def _add_identity(rng: random.Random, row: Row, source: str, entity: object) -> Row:
    return {"record_id": f"{rng.getrandbits(64):016x}", "source": source, "entity_id": str(entity), **row}


def _iter_zipf_words(rng: random.Random, count: int) -> Iterator[str]:
    """Yield an infinite sample of `count` words, with Zipf-distributed frequencies as names have."""
    words = ["".join(rng.choices(SYLLABLES, k=rng.randint(2, 3))).title() for _ in range(count)]
    weights = list(accumulate(1 / (rank + 10) for rank in range(count)))
    while True:
        yield from rng.choices(words, cum_weights=weights, k=1000)


def _add_typo(rng: random.Random, text: str) -> str:
    index = rng.randrange(len(text))
    return text[:index] + rng.choice(["", *string.ascii_lowercase]) + text[index + 1 :]


def compute_pairwise_f1(predicted: Sequence[Hashable], truth: Sequence[Hashable]) -> float:
    """Over all pairs of records, given each record's cluster and its true entity."""
    predicted_count, true_count = count_pairs(predicted), count_pairs(truth)
    return (
        2 * count_pairs(zip(predicted, truth, strict=True)) / (predicted_count + true_count)
        if predicted_count + true_count
        else 1.0
    )


def count_pairs(groups: Iterable[Hashable]) -> int:
    return sum(size * (size - 1) // 2 for size in Counter(groups).values())
