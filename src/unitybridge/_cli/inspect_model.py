"""What `inspect` says of a model."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from unitybridge._cli import inspect_text as text
from unitybridge.onnx import Report, check


def describe(path: Path, oldest_package: int) -> tuple[bool, list[str]]:
    report = check(path, oldest_package=oldest_package)
    return report.ok, [f"{path}: an ONNX model", *_lines(report)]


def _lines(report: Report) -> Iterator[str]:
    yield from text.table(
        [
            ("version_number", "missing" if report.version is None else str(report.version)),
            ("memory_size", "missing" if report.memory_size is None else str(report.memory_size)),
            ("opset", str(report.opset)),
            ("actions", text.actions(report.continuous_actions, report.discrete_branches)),
        ]
    )
    for heading, tensors in (("Inputs", report.inputs), ("Outputs, as declared", report.outputs)):
        yield from ("", heading)
        yield from text.table(
            [(name, each.dtype, _shape(each.shape)) for name, each in tensors.items()]
        )
    yield from text.bullets("Notes", report.notes)
    yield from text.bullets(
        "It breaks ML-Agents' contract", list(map(text.with_flags, report.problems))
    )
    if report.ok:
        yield from ("", "It meets ML-Agents' contract.")


def _shape(shape: tuple[int | None, ...]) -> str:
    sizes = (("?" if axis else "batch") if n is None else str(n) for axis, n in enumerate(shape))
    return f"[{', '.join(sizes)}]"
