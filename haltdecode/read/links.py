"""Read `nvidia-smi -L`, `nvlink` and `topo -m`, `lspci -vv` and `ip -s link`."""

import re

from haltdecode.model.readings import Lines, Origin, Readings, Sample, Topology
from haltdecode.read.smi import PCI

PCIE_GT_PER_S = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}

_LISTED = re.compile(r"\s*GPU (\d+): (.+) \(UUID: (GPU-[0-9a-fA-F-]+)\)")
_LINK = re.compile(
    r"\s*Link (\d{1,3}): +(?:(\d{1,9}(?:[.,]\d+)?) GB/s|(<inactive>)|(Replay|Recovery"
    r"|CRC)[\w ]* Errors: +(\d{1,20}))"
)
_PATH = re.compile(r"X|NV\d{1,3}|PIX|PXB|PHB|NODE|SYS|SOC")
_PCI_DEVICE = re.compile(rf"\s*({PCI}) ([^:]+(?:\[\w+\])?): (.*)")
_IS_GPU = re.compile(
    r"(?:3D|VGA|Display|Processing accel).*(?:NVIDIA|AMD|Advanced Micro)|030[02].*10de"
)
_PCI_MODEL = re.compile(r"NVIDIA Corporation \w+ \[([^\]]+)\]")
_PCI_LINK = re.compile(r"\s*Lnk(Cap|Sta):.*?Speed (\d{1,3}(?:\.\d)?)GT/s.*?Width x(\d{1,3})")
_INTERFACE = re.compile(r"\s*\d+: ([^\s:]+): <")


def nvlink(lines: Lines, origin: Origin, readings: Readings) -> None:
    sample = None
    for number, text in lines:
        if listed := _LISTED.match(text):
            labels = {"gpu_index": listed[1], "model": listed[2], "uuid": listed[3]}
            readings.gpus.append(sample := Sample(origin, labels=labels))
            origin.source.formats.add("nvidia-smi -L")
        elif sample and "all links are inactive" in text.lower():
            sample.put("nvlinks_active", 0, origin.quote(number, text))
        elif sample and (link := _LINK.match(text)):
            evidence, values = origin.quote(number, text), sample.values
            if link[4]:
                signal = f"nvlink_{link[4].lower()}_errors"
                if int(link[5]) or signal not in values:
                    sample.put(signal, values.get(signal, 0) + int(link[5]), evidence)
            elif link[3]:
                sample.put("nvlinks_inactive", values.get("nvlinks_inactive", 0) + 1, evidence)
                sample.put("nvlinks_active", values.get("nvlinks_active", 0), evidence)
                down = sample.labels.get("inactive_links")
                sample.labels["inactive_links"] = f"{down}, {link[1]}" if down else link[1]
            else:
                values["nvlinks_active"] = values.get("nvlinks_active", 0) + 1
                sample.evidence.setdefault("nvlinks_active", evidence)
                if (speed := float(link[2].replace(",", "."))) < values.get(
                    "nvlink_gb_per_s", 1e12
                ):
                    sample.put("nvlink_gb_per_s", speed, evidence)


def topology(lines: Lines, origin: Origin, readings: Readings) -> None:
    matrix, size = None, 0
    for number, text in lines:
        cells = text.split()
        if "CPU Affinity" in text and cells[0] == "GPU0":
            matrix, size = Topology(origin), len(re.findall(r"\bGPU\d+", text))
            readings.topologies.append(matrix)
            origin.source.formats.add("nvidia-smi topo")
        elif matrix and cells and re.fullmatch(r"GPU\d+", cells[0]):
            paths = cells[1 : size + 1]
            if len(paths) == size and all(map(_PATH.fullmatch, paths)):
                matrix.paths[cells[0]] = [path for path in paths if path != "X"]
                matrix.evidence[cells[0]] = origin.quote(number, text)


def lspci(lines: Lines, origin: Origin, readings: Readings) -> None:
    generations = {speed: generation for generation, speed in PCIE_GT_PER_S.items()}
    sample = None
    for number, text in lines:
        if device := _PCI_DEVICE.match(text):
            sample = None
            if _IS_GPU.search(text[:300]):
                sample = Sample(origin, labels={"pci": device[1]})
                if model := _PCI_MODEL.search(device[3]):
                    sample.labels["pci_name"] = model[1]
            origin.source.formats.add("lspci")
        elif sample and (link := _PCI_LINK.match(text)):
            if not sample.values:
                readings.gpus.append(sample)
            prefix, evidence = "max_" if link[1] == "Cap" else "", origin.quote(number, text)
            sample.put(f"{prefix}pcie_width", int(link[3]), evidence)
            if generation := generations.get(float(link[2])):
                sample.put(f"{prefix}pcie_gen", generation, evidence)


def ip_link(lines: Lines, origin: Origin, readings: Readings) -> None:
    sample, headings = None, list[str]()
    for number, text in lines:
        cells = text.split()
        if interface := _INTERFACE.match(text):
            sample = Sample(origin, labels={"interface": interface[1]})
        elif sample and headings[:1] in (["RX:"], ["TX:"]) and all(map(str.isdecimal, cells)):
            if not sample.values:
                readings.nics.append(sample)
                origin.source.formats.add("ip -s link")
            for heading, cell in zip(headings[1:], cells, strict=False):
                signal = f"{headings[0][:2].lower()}_{heading}"
                sample.put(signal, int(cell[:20]), origin.quote(number, text))
        headings = cells
