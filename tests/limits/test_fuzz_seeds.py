from fuzz.mutation import mutated
from fuzz.seeds import seeds
from fuzz.targets import TARGETS


def test_each_fuzz_target_holds_for_its_seeds():
    made = seeds()
    for name, target in TARGETS.items():
        for number, seed in enumerate(made[name][: 1 if name == "commands" else None]):
            target(seed)
            target(mutated(seed, number))
