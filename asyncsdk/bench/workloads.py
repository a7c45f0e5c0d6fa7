"""Generated texts, so that a benchmark needs no files and knows the right answers."""

import json
from collections.abc import Callable
from contextlib import suppress
from random import Random
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

_FIRST_NAMES = "Maria James Aiko Omar Lucia Peter Nadia Chen Sofia Tomas Grace Ivan".split()
_LAST_NAMES = "Silva Carter Tanaka Haddad Moreno Novak Petrova Wong Rossi Berg Okafor".split()
_CITIES = "Lisbon Denver Osaka Cairo Madrid Prague Toronto Nairobi Oslo Lima Dublin Seoul".split()
_JOBS = "nurse architect teacher pilot chemist baker lawyer plumber journalist librarian".split()
_FIRMS = ["Harbor Books", "Nimbus Labs", "Oak Foods", "Polar Freight", "Vega Motors", "Delta Mills"]
_GOODS = "envelopes cables lamps folders batteries gloves filters labels brushes hinges".split()
_TOPICS = ["the sea", "winter", "a small town", "learning music", "old maps", "a night train"]
_SENTENCES = [
    "{name}, {age}, lives in {city} and is a {occupation} at {employer}.",
    "{name} is a {age} year old {occupation} from {city}, now at {employer}.",
    "At {age}, {name} works as a {occupation} for {employer} in {city}.",
]


class Person(BaseModel):
    name: str
    age: int
    city: str
    occupation: str
    employer: str


class Invoice(BaseModel):
    seller: str
    invoice_number: str
    customer: str
    total: float


class Row(NamedTuple):
    prompt: str
    expected: BaseModel | None
    """The right answer, whose class is the schema. Prose has none."""

    def share_right(self, text: str) -> float:
        """Return the share of the expected fields that an answer has."""
        if self.expected is not None:
            with suppress(ValueError):  # It may have been cut off.
                found = json.loads(text)
                return fmean(found.get(name) == value for name, value in self.expected)
        return 0.0


def _name(random: Random) -> str:
    return f"{random.choice(_FIRST_NAMES)} {random.choice(_LAST_NAMES)}"


def _sentence(random: Random) -> Row:
    person = Person(
        name=_name(random),
        age=random.randint(21, 69),
        city=random.choice(_CITIES),
        occupation=random.choice(_JOBS),
        employer=random.choice(_FIRMS),
    )
    text = random.choice(_SENTENCES).format(**person.model_dump())
    return Row(f"Extract the person's details as JSON.\n\n{text}", person)


def _invoice(random: Random) -> Row:
    items = [
        (random.randint(1, 40), random.choice(_GOODS), random.randint(50, 999)) for _ in range(20)
    ]
    invoice = Invoice(
        seller=random.choice(_FIRMS),
        invoice_number=f"A-{random.randint(10_000, 99_999)}",
        customer=_name(random),
        total=sum(count * cents for count, _, cents in items) / 100,
    )
    lines = [
        f"Invoice {invoice.invoice_number} from {invoice.seller}, {random.choice(_CITIES)}",
        f"Bill to: {invoice.customer}",
        *(f"{count} {goods} at {cents / 100:.2f} each" for count, goods, cents in items),
        f"Total due: {invoice.total:.2f}",
    ]
    return Row("Extract the invoice's details as JSON.\n\n" + "\n".join(lines), invoice)


def _prose(random: Random) -> Row:
    topics = " and ".join(random.sample(_TOPICS, 2))
    return Row(f"Write {_name(random)} a long letter about {topics}.", None)


WORKLOADS: dict[str, Callable[[Random], Row]] = {
    "Sentences": _sentence,
    "Invoices": _invoice,
    "Prose": _prose,
}
