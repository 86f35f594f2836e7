"""Seeded text of a given size. Each word is one token in any common vocabulary."""

import random

ADJECTIVES = "old new small large red green dark quiet young cold heavy strange empty bright"
PEOPLE = "farmer doctor teacher king driver child soldier writer judge nurse captain artist"
VERBS = "found lost sold painted opened moved bought dropped carried watched built cleaned"
THINGS = "door box table letter boat clock window book wheel map key coat bottle chair"
PLACES = "river market church bridge station forest school garden tower road lake farm"
SENTENCE = (
    "The",
    ADJECTIVES,
    PEOPLE,
    VERBS,
    "the",
    ADJECTIVES,
    THINGS,
    "near by at",
    "the",
    PLACES,
)
# Ollama cannot be told to ignore the end of the text, so the model must want to go on.
LONG_ANSWER = "\n\nWrite a long story of five paragraphs about these people."
LONG_ANSWER_TOKENS = 14


def text(rng: random.Random, tokens: int) -> str:
    words: list[str] = []
    while len(words) < tokens:
        words += [*(rng.choice(choices.split()) for choices in SENTENCE), "."]
    return " ".join(words[:tokens]).replace(" .", ".")


def task(rng: random.Random, tokens: int) -> str:
    return text(rng, max(tokens - LONG_ANSWER_TOKENS, 4)) + LONG_ANSWER
