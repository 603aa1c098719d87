"""Gates as JUnit XML."""

import re
from typing import Any
from xml.etree import ElementTree

from megascale._common.text import printable


def render(document: dict[str, Any]) -> str:
    name, gates = f"megascale.{document['kind']}", document["gates"]
    counts = {
        "tests": str(len(gates)),
        "failures": str(sum(not g["passed"] for g in gates)),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
    context = [
        *document.get("warnings", ()),
        *(f["evidence"] for f in document.get("findings", ())),
    ]
    for gate in gates:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=gate["name"])
        if gate["passed"]:
            detail = ElementTree.SubElement(case, "system-out")
        else:
            detail = ElementTree.SubElement(case, "failure", message=_xml_text(gate["message"]))
        detail.text = _xml_text("\n".join([gate["message"], *context]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
