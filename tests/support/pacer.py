"""What the engine in tests/engines/pacer will answer, so that a test can check every token."""

from string import ascii_lowercase

MASK = 2**64 - 1


def render(messages):
    """The prompt of a conversation in OpenAI's form."""
    return "".join(f"{m['role']}:{m['content']}\n" for m in messages) + "assistant:"


def prompt_hash(prompt):
    """FNV-1a."""
    value = 0xCBF29CE484222325
    for byte in prompt.encode():
        value = (value ^ byte) * 0x100000001B3 & MASK
    return value


def tokens(prompt, seed, count):
    """SplitMix64, begun at the prompt's hash ^ seed."""
    state = prompt_hash(prompt) ^ seed
    result = []
    for _ in range(count):
        x = state = state + 0x9E3779B97F4A7C15 & MASK
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
        result.append((x ^ x >> 31) % 26**3)
    return result


def spell(token):
    return " " + "".join(ascii_lowercase[token // 26**place % 26] for place in (2, 1, 0))


def answer(prompt, seed, count):
    """The text of the first `count` tokens. `prompt` is a text, or a list of messages."""
    text = prompt if isinstance(prompt, str) else render(prompt)
    return "".join(map(spell, tokens(text, seed, count)))
