"""Builds the C scanner. It is optional: without a compiler, protobuf does the scan."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "megascale._native._scanner",
            sources=sorted(glob("megascale/_native/*.c")),
            depends=sorted(glob("megascale/_native/*.h")),
            extra_compile_args=["-O3"],
            optional=True,
        )
    ]
)
