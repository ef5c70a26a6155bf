"""Seeded einsum equations."""

import string


def random_equation(dice, lengths=(1, 2, 3, 5, 8, 16)):
    """With repeated indices, sizes of 1 that broadcast, ellipses, scalars and implicit outputs."""
    letters = dice.sample(string.ascii_letters, dice.randint(2, 4))
    sizes = {letter: dice.choice(lengths) for letter in letters}
    hidden = [dice.randint(2, 3) for _ in range(dice.choice([0, 0, 1, 2]))]
    terms, shapes = [], []
    for _ in range(dice.choice([1, 2, 2, 2, 3, 3, 4, 6])):
        draw = dice.choices if dice.random() < 0.2 else dice.sample
        term = draw(letters, k=min(len(letters), dice.choice([0, 1, 2, 2, 2, 3, 3])))
        own = {letter: 1 if dice.random() < 0.1 else sizes[letter] for letter in term}
        shape = [own[letter] for letter in term]
        if hidden and dice.random() < 0.7:
            at = dice.randint(0, len(term))
            term.insert(at, "...")
            shape[at:at] = [dice.choice([1, size, size]) for size in hidden[dice.randint(0, 1) :]]
        terms.append("".join(term))
        shapes.append(shape)
    equation = ",".join(terms)
    if dice.random() < 0.2:
        return equation, shapes
    result = [part for part in [*letters, "..."] if part in equation and dice.random() < 0.6]
    dice.shuffle(result)
    return f"{equation}->{''.join(result)}", shapes
