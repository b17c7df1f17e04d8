"""A suite's results as JUnit XML."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from playhead.model.values import printable
from playhead.tape_tests.causes import Cause
from playhead.tape_tests.results import CaseResult
from playhead.tape_tests.wording import verdict_text


def junit_xml(results: Sequence[CaseResult], causes: Sequence[Cause], seconds: float) -> bytes:
    errors = sum(result.status == "error" for result in results)
    failures = sum(result.status != "passed" for result in results) - errors
    totals = {"tests": len(results), "failures": failures, "errors": errors, "skipped": 0}
    attributes = {name: str(number) for name, number in totals.items()} | {"time": f"{seconds:.3f}"}
    root = Element("testsuites", attributes)
    suite = SubElement(root, "testsuite", {"name": "playhead"} | attributes)
    facts = {id(r): [("stale_steps", str(r.stale_steps))] * bool(r.stale_steps) for r in results}
    for cause in causes:
        for result in cause.results if cause.keys else ():
            facts[id(result)].append(("cause", cause.id))
    for result in results:
        # XML cannot hold control characters, even escaped.
        name, time = printable(result.name), f"{result.seconds:.3f}"
        case = SubElement(suite, "testcase", classname="playhead", name=name, time=time)
        if known := facts[id(result)]:
            properties = SubElement(case, "properties")
            for name, value in known:
                SubElement(properties, "property", name=name, value=value)
        if result.status != "passed":
            tag = "error" if result.status == "error" else "failure"
            failure = SubElement(case, tag, type=result.status, message=printable(result.message))
            failure.text = verdict_text(result)
        if result.output:
            lines = result.output.expandtabs().splitlines()
            SubElement(case, "system-out").text = "\n".join(map(printable, lines))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"
