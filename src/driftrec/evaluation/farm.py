"""Runs built-in models on a cluster, each as one task."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from driftrec.cluster import as_finished, share
from driftrec.engine import stock
from driftrec.engine.engine import Progress
from driftrec.evaluation.contenders import BuiltIn, Contender, Findings
from driftrec.evaluation.course import Course
from driftrec.models import Spec


class Farm:
    """A course goes into the object store once, however many models are put through it."""

    def __init__(self, ray: Any, jobs: int | None) -> None:
        self.ray, self.task = ray, ray.remote(num_cpus=1)(_findings)
        self.jobs = jobs or max(int(ray.cluster_resources().get("CPU", 0)), 1)
        self.course: Course | None = None

    def _shared(self, contender: BuiltIn) -> tuple[Any, Any]:
        if (course := contender.course) is not self.course:
            moved = dataclasses.replace(course, rows=course.rows.moved(share))
            self.course, self.shared = course, (self.ray.put(moved), self.ray.put(contender.rows))
        return self.shared

    def finish(self, field: Sequence[Contender], progress: Progress) -> None:
        """The user's own objects stay here, as their code may be nowhere else."""
        sent = [contender for contender in field if isinstance(contender, BuiltIn)]
        calls = (self.task.remote(contender.spec, *self._shared(contender)) for contender in sent)
        with contextlib.closing(as_finished(calls, self.jobs, lambda: progress(0))) as results:
            for number, findings in results:
                sent[number].findings, sent[number].done = findings, sent[number].course.length
                progress(sent[number].done)
        for contender in field:
            contender.advance(contender.course.length, progress)


def _findings(spec: Spec, course: Course, rows: stock.Rows | None) -> Findings:
    contender = BuiltIn(None, spec, course, rows)
    contender.advance(course.length, lambda rows: None)
    return contender.findings
