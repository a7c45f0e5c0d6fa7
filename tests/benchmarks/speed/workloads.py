"""The rows that are timed: labelled text that people wrote, one template, and prose."""

import random
from typing import Any, NamedTuple

from pydantic import BaseModel

from asyncsdk import Examples
from tests.benchmarks.accuracy.datasets import Task, load
from tests.benchmarks.accuracy.setups import quotable

FIRST = "Maria James Aiko Omar Lucia Peter Nadia Chen Sofia Tomas Grace Ivan Amara Felix".split()
LAST = "Silva Carter Tanaka Haddad Moreno Novak Petrova Wong Rossi Berg Okafor Lindqvist".split()
CITIES = "Lisbon Denver Osaka Cairo Madrid Prague Toronto Nairobi Oslo Lima Dublin Seoul".split()
JOBS = "nurse architect teacher pilot chemist baker lawyer plumber journalist librarian".split()
FIRMS = ["Harbor Books", "Nimbus Labs", "Oak Foods", "Polar Freight", "Vega Motors", "Delta Mills"]
TEMPLATES = [
    "{name}, {age}, lives in {city} and is a {occupation} at {employer}. Email: {email}",
    "{name} ({email}) is a {age} year old {occupation} from {city}, now at {employer}.",
    "At {age}, {name} works as a {occupation} for {employer} in {city}. Write to {email}.",
]
TOPICS = ["the sea", "winter", "a small town", "learning music", "old maps", "a night train"]

LABELLED = {
    "short": "e2e",
    "receipts": "receipts",
    "examples": "snips",
    "classification": "banking77",
    "replies": "snips",
}
WITH_EXAMPLES = ("examples", "classification")
PROSE = Task(None, None, None, [], [])


class Row(NamedTuple):
    task: Task
    text: str
    expected: Any
    examples: Examples | None = None


class Person(BaseModel):
    name: str
    age: int
    city: str
    occupation: str
    employer: str
    email: str


def _name(rng):
    return f"{rng.choice(FIRST)} {rng.choice(LAST)}"


def templated(rng):
    name, firm = _name(rng), rng.choice(FIRMS)
    facts = {
        "name": name,
        "age": rng.randint(21, 69),
        "city": rng.choice(CITIES),
        "occupation": rng.choice(JOBS),
        "employer": firm,
        "email": f"{name.split()[0]}@{firm.split()[0]}.com".lower(),
    }
    text = f"Extract the person's details as JSON.\n\n{rng.choice(TEMPLATES).format(**facts)}"
    return Row(Task(None, Person, Person, [], []), text, facts)


def prose(rng):
    text = f"Write a paragraph for {_name(rng)} about {rng.choice(TOPICS)}."
    return Row(PROSE, text, None)


GENERATED = {"templated": templated, "prose": prose}


def rows_of(workload, folder, count, *, tuning):
    """Return `count` different rows, the same ones each time."""
    rng = random.Random(0)
    if workload in GENERATED:
        return [GENERATED[workload](rng) for _ in range(count)]
    rows = []
    for task in load(folder, LABELLED[workload], count, tuning=tuning):
        examples = Examples(quotable(task)) if workload in WITH_EXAMPLES else None
        asked = PROSE if workload == "replies" else task
        rows += [Row(asked, *pair, examples) for pair in task.test]
    if len(rows) < count:
        raise ValueError(f"These rounds need {count} rows, and {workload} has {len(rows)}.")
    return rng.sample(rows, count)
