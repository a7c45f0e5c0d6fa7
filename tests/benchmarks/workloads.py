"""Inputs whose right answers are known by construction. Each is drawn from a seeded generator."""

import difflib
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, create_model

FIRST = "Maria James Aiko Omar Lucia Peter Nadia Chen Sofia Tomas Grace Ivan Amara Felix".split()
LAST = "Silva Carter Tanaka Haddad Moreno Novak Petrova Wong Rossi Berg Okafor Lindqvist".split()
CITIES = "Lisbon Denver Osaka Cairo Madrid Prague Toronto Nairobi Oslo Lima Dublin Seoul".split()
JOBS = "nurse architect teacher pilot chemist baker lawyer plumber journalist librarian".split()
FIRMS = ["Harbor Books", "Nimbus Labs", "Oak Foods", "Polar Freight", "Vega Motors", "Delta Mills"]
GOODS = "lamp chair kettle blanket notebook backpack candle mirror helmet umbrella".split()
COLOURS = "red blue green black white yellow".split()
HEADLINES = {
    "sports": ["{} wins the football final in {}", "{} breaks the marathon record in {}"],
    "politics": ["{} wins the election for mayor of {}", "{} resigns from parliament in {}"],
    "technology": ["{} unveils a faster computer chip in {}", "{} releases new software in {}"],
    "cooking": ["{} shares a tomato soup recipe from {}", "{} bakes the best bread in {}"],
}
DEEDS = [
    "walked along the river before the market opened",
    "wrote a long letter to the mayor about the harbour",
    "carried the heavy boxes up to the second floor",
    "waited for the evening train with her brother",
    "painted the old wooden door a bright shade of green",
]
TOPICS = ["the sea", "winter", "a small town", "learning music", "old maps", "a night train"]
MISREADINGS = {"o": "0", "l": "1", "e": "c", "m": "rn"}


class Task(NamedTuple):
    prompt: str
    schema: Any
    fields: Any
    """Takes a JSON value apart into the fields that are scored."""
    expected: Any

    def score(self, value):
        """How many fields are right, and how many there are."""
        if self.schema is None:
            return 0, 0
        wanted = self.fields(self.expected)
        found = [] if value is None else self.fields(value)
        matcher = difflib.SequenceMatcher(None, wanted, found, autojunk=False)
        return sum(it.size for it in matcher.get_matching_blocks()), max(len(wanted), len(found))


def leaves(value, path=""):
    if isinstance(value, dict):
        return [leaf for key, item in value.items() for leaf in leaves(item, f"{path}.{key}")]
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item, path)]
    return [(path, value.strip().casefold() if isinstance(value, str) else value)]


class Person(BaseModel):
    name: str
    age: int
    city: str
    occupation: str
    employer: str
    email: str


class Item(BaseModel):
    product: str
    color: str
    quantity: int


class Order(BaseModel):
    customer: str
    items: list[Item]


class Headline(BaseModel):
    topic: Literal["sports", "politics", "technology", "cooking"]


class Line(BaseModel):
    corrected_text: str


def _name(rng):
    return f"{rng.choice(FIRST)} {rng.choice(LAST)}"


def _person(rng):
    name, firm = _name(rng), rng.choice(FIRMS)
    facts = {
        "name": name,
        "age": rng.randint(21, 69),
        "city": rng.choice(CITIES),
        "occupation": rng.choice(JOBS),
        "employer": firm,
        "email": f"{name.split()[0]}@{firm.split()[0]}.com".lower(),
    }
    template = rng.choice(
        [
            "{name}, {age}, lives in {city} and is a {occupation} at {employer}. Email: {email}",
            "{name} ({email}) is a {age} year old {occupation} from {city}, now at {employer}.",
            "At {age}, {name} works as a {occupation} for {employer} in {city}. Write to {email}.",
        ]
    )
    return template.format(**facts), facts


def flat(rng):
    text, facts = _person(rng)
    return Task(f"Extract the person's details as JSON.\n\n{text}", Person, leaves, facts)


def nested(rng):
    items = [
        {"product": product, "color": rng.choice(COLOURS), "quantity": rng.randint(2, 9)}
        for product in rng.sample(GOODS, 3)
    ]
    order = {"customer": _name(rng), "items": items}
    listed = ", ".join("{quantity} x {color} {product}".format(**item) for item in items)
    prompt = f"Extract the order as JSON.\n\n{order['customer']} ordered {listed}."
    return Task(prompt, Order, leaves, order)


def classification(rng):
    topic = rng.choice(list(HEADLINES))
    headline = rng.choice(HEADLINES[topic]).format(_name(rng), rng.choice(CITIES))
    prompt = f"Is this headline about sports, politics, technology or cooking?\n\n{headline}"
    return Task(prompt, Headline, leaves, {"topic": topic})


def correction(rng):
    deed = rng.choice(DEEDS)
    at = rng.choice([index for index, letter in enumerate(deed) if letter in MISREADINGS])
    line = f"On the last day in {rng.choice(CITIES)}, {_name(rng)} {{}}."
    misread = line.format(deed[:at] + MISREADINGS[deed[at]] + deed[at + 1 :])
    return Task(
        f"Correct the OCR error in this line. Answer in JSON.\n\n{misread}",
        Line,
        lambda value: value["corrected_text"].split(),
        {"corrected_text": line.format(deed)},
    )


def prose(rng):
    prompt = f"Write a paragraph for {_name(rng)} about {rng.choice(TOPICS)}."
    return Task(prompt, None, None, None)


def new_schema(rng):
    text, facts = _person(rng)
    wanted = {key: facts[key] for key in rng.sample(list(facts), 4)}
    fields = {key: (type(value), ...) for key, value in wanted.items()}
    schema = create_model(f"Person{rng.getrandbits(48)}", **fields)
    return Task(f"Extract the person's details as JSON.\n\n{text}", schema, leaves, wanted)


WORKLOADS = {
    it.__name__: it for it in (flat, nested, classification, correction, prose, new_schema)
}
