"""python -m fuzz [TARGET]... [--seconds N] [--input FILE]"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

# What the fuzzer has learnt, and the inputs that failed.
CACHE = Path(__file__).parents[1] / ".cache" / "fuzz"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=180, help="For each target.")
    parser.add_argument("--input", type=Path, help="Run one saved input, with no fuzzer.")
    parser.add_argument("--store", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.store:
        return fuzz(options.targets[0], options.seconds)
    with tempfile.TemporaryDirectory() as store:
        # Neither the developer's store nor a server's may be written to.
        os.environ.update(PLAYHEAD_STORE=store, PLAYHEAD_URL="")
        from fuzz.seeds import seeds
        from fuzz.targets import TARGETS

        if unknown := set(options.targets) - TARGETS.keys():
            parser.error(f"{', '.join(unknown)}: the targets are {', '.join(TARGETS)}.")
        if options.input:
            return TARGETS[options.targets[0]](options.input.read_bytes())
        failed, made = [], seeds()
        for name in options.targets or TARGETS:
            (CACHE / name).mkdir(parents=True, exist_ok=True)
            for number, seed in enumerate(made[name]):
                (CACHE / name / f"seed-{number}").write_bytes(seed)
            print(f"Fuzzing {name}", flush=True)
            # libFuzzer ends its process, so each target needs one.
            child = ["-m", "fuzz", name, f"--seconds={options.seconds}", f"--store={store}"]
            if subprocess.run([sys.executable, *child]).returncode:
                failed.append(name)
    return f"Failed: {', '.join(failed)}. The inputs are in {CACHE}." if failed else None


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["playhead"]), redirect_stderr(io.StringIO()):
        from fuzz.mutation import mutated
        from fuzz.targets import TARGETS

    def mutate(data, most, seed):
        return (seed % 4 and mutated(data, seed)[:most]) or atheris.Mutate(data, most)

    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={CACHE}/{name}-", "-max_len=32768"]
    flags += ["-timeout=20", "-rss_limit_mb=1024", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(CACHE / name), *flags], TARGETS[name], custom_mutator=mutate)
    atheris.Fuzz()


sys.exit(main())
