"""HLO text or protos, read into one model of modules and instructions. Private."""

from megascale.hlo.dump import Dump, load_dump
from megascale.hlo.model import Computation, Instruction, Module
from megascale.hlo.origin import origin
from megascale.model.collective import Origin

__all__ = ["Computation", "Dump", "Instruction", "Module", "Origin", "load_dump", "origin"]
